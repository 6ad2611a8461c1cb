/* Images and the section cache, seen through the first instruction that a decoder reads. */
#include "compare.h"

enum { FILE_SIZE = 64, BASE = 0x1000, SPAN = 160 };

static const char *const names[] = { "first.bin", "second.bin", "./first.bin" };

/* Instructions of one byte, which tell their file and much of their offset. */
static void write_files(void)
{
	static bool is_done;
	for (int number = 0; number < 2 && !is_done; number++) {
		FILE *file = fopen(names[number], "wb");
		for (int offset = 0; offset < FILE_SIZE; offset++)
			fputc(0x50 + 8 * number + offset % 7, file);
		fclose(file);
	}
	is_done = true;
}

static void probe(struct pt_image *image[2], uint64_t cr3, uint64_t ip)
{
	const struct pt_packet packets[] = {
		{ ppt_psb },
		{ ppt_pip, .payload.pip = { cr3 } },
		{ ppt_mode, .payload.mode = { pt_mol_exec, { { 1, 0 } } } },
		{ ppt_fup, .payload.ip = { pt_ipc_full, ip } },
		{ ppt_psbend },
		{ ppt_tnt_8, .payload.tnt = { 1, 1 } },
	};
	uint8_t trace[64] = { 0 };
	struct pt_config config = { sizeof config, trace, trace + sizeof trace };
	struct pt_encoder *encoder = libraries[THEIRS].alloc_encoder(&config);
	for (size_t i = 0; i < sizeof packets / sizeof *packets; i++)
		libraries[THEIRS].enc_next(encoder, &packets[i]);
	libraries[THEIRS].free_encoder(encoder);

	struct pt_insn_decoder *decoder[2];
	struct pt_event event;
	struct pt_insn insn[2];
	struct pt_asid asid[2];
	last_ip = ip;
	EACH(decoder[side] = pt->insn_alloc_decoder(&config); pt->insn_set_image(decoder[side], image[side]))
	SAME(pt->insn_get_image(decoder[side]) == image[side]);
	for (int flags = SAME(pt->insn_sync_forward(decoder[side])); flags & pts_event_pending;) {
		flags = SAME(pt->insn_event(decoder[side], &event, sizeof event));
		SAME(pt->insn_asid(decoder[side], &asid[side], sizeof *asid), asid[side].cr3);
	}
	if (SAME(pt->insn_next(decoder[side], &insn[side], sizeof *insn)) >= 0)
		SAME(insn[side].raw[0]), SAME(insn[side].isid);
	SAME(insn[side].ip);
	EACH(pt->insn_free_decoder(decoder[side]))
}

void compare_images(void)
{
	struct pt_image *image[2], *copy[2];
	struct pt_image_section_cache *cache[2];
	write_files();
	EACH(image[side] = pt->image_alloc(NULL); copy[side] = pt->image_alloc(NULL);
	     cache[side] = pt->iscache_alloc("cache"))
	for (int call = 0; call < 40; call++) {
		const char *name = names[below(3)];
		uint64_t offset = below(FILE_SIZE + 2), size = 1 + below(FILE_SIZE), address = BASE + below(SPAN);
		struct pt_asid space = { one_in(8) ? 8 : sizeof space, 0x20 * (1 + below(2)), pt_asid_no_vmcs };
		const struct pt_asid *asid = one_in(3) ? NULL : &space;
		int isid = below(6), count;
		uint8_t bytes[2][FILE_SIZE];
		switch (below(12)) {
		case 0: case 1: case 2:
			SAME(pt->image_add_file(image[side], name, offset, size, asid, address));
			break;
		case 3: case 4: case 5:
			for (int again = 0; again < 2; again++)
				SAME(pt->iscache_add_file(cache[side], name, offset, size, address));
			break;
		case 6: case 7:
			SAME(pt->image_add_cached(image[side], cache[side], isid, asid));
			break;
		case 8:
			SAME(pt->image_remove_by_filename(image[side], name, asid));
			break;
		case 9:
			if (one_in(3))
				SAME(pt->image_remove_by_asid(image[side], asid));
			break;
		default:
			count = SAME(pt->iscache_read(cache[side], bytes[side], size - 1, isid, address));
			SAME(memcmp(bytes[side], bytes[THEIRS], count > 0 ? count : 0));
		}
		probe(image, 0x20 * (1 + below(2)), BASE + below(SPAN));
	}
	EACH(pt->iscache_free(cache[side]))
	probe(image, 0x20, BASE + below(SPAN));
	SAME(pt->image_copy(image[side], image[side]));
	SAME(pt->image_remove_by_asid(image[side], NULL));
	SAME(pt->image_add_file(image[side], names[1], 3, 20, NULL, BASE));
	SAME(pt->image_copy(copy[side], image[side]));
	EACH(pt->image_free(image[side]))
	probe(copy, 0x20, BASE + below(30));
	EACH(pt->image_free(copy[side]))
}

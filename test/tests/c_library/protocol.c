/* What the library does where Debian's libipt is no guide: newer functions, and our own choices.
 * usage: protocol CASE, in an empty folder. Without a case it lists them. */
#include <intel-pt.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define CHECK(condition) ((condition) ? (void)0 : fail(#condition, __LINE__))
#define P pts_event_pending
#define S pts_ip_suppressed
#define E pts_eos

static void fail(const char *what, int line)
{
	fprintf(stderr, "protocol.c:%d: %s\n", line, what);
	exit(1);
}

#define PACKET(kind, ...) { ppt_##kind, .payload = { __VA_ARGS__ } }
#define WITH_IP(kind, address) PACKET(kind, .ip = { pt_ipc_full, address })
#define PSB { ppt_psb }
#define PSBEND { ppt_psbend }
#define MODE PACKET(mode, .mode = { pt_mol_exec, { { .csl = 1 } } })
#define START(address) PSB, MODE, WITH_IP(fup, address), PSBEND
#define TNT(size, bits) PACKET(tnt_8, .tnt = { size, bits })
#define PGD PACKET(tip_pgd, .ip = { pt_ipc_suppressed })

static uint8_t trace[4096];
static struct pt_config config;
static struct pt_event event;
static struct pt_insn insn;

/* Fills `trace` with these packets, and makes `config` for it. */
#define RECORD(...) do { \
	const struct pt_packet packets[] = { __VA_ARGS__ }; \
	record(packets, sizeof packets / sizeof *packets); \
} while (0)

static void record(const struct pt_packet *packets, size_t count)
{
	uint64_t size;
	pt_config_init(&config);
	config.begin = trace;
	config.end = trace + sizeof trace;
	struct pt_encoder *encoder = pt_alloc_encoder(&config);
	for (size_t i = 0; i < count; i++)
		CHECK(pt_enc_next(encoder, &packets[i]) > 0);
	pt_enc_get_offset(encoder, &size);
	pt_free_encoder(encoder);
	config.end = trace + size;
}

/* 1000: nop; 1001: mov eax, 0; 1006: jnz 1000; 1008: syscall; 100a: nop; 100b: ret */
static uint8_t code[] = { 0x90, 0xb8, 0, 0, 0, 0, 0x75, 0xf8, 0x0f, 0x05, 0x90, 0xc3 };
static struct { int reads, most, refusal; uint64_t refused, cr3; } memory = { .most = 15 };

static int read_memory(uint8_t *buffer, size_t size, const struct pt_asid *asid, uint64_t ip, void *context)
{
	CHECK(size == pt_max_insn_size && context == &memory);
	memory.reads++;
	memory.cr3 = asid->cr3;
	if (ip == memory.refused)
		return memory.refusal;
	if (ip - 0x1000 >= sizeof code)
		return -pte_nomap;
	int rest = 0x1000 + sizeof code - ip;
	size = rest < memory.most ? rest : memory.most;
	memcpy(buffer, code + (ip - 0x1000), size);
	return size;
}

static const char *save(const char *name, const void *bytes, size_t size)
{
	FILE *file = fopen(name, "wb");
	CHECK(fwrite(bytes, size, 1, file) == 1 && !fclose(file));
	return name;
}

static struct pt_insn_decoder *decoder;

static int next(void)
{
	return pt_insn_next(decoder, &insn, sizeof insn);
}

static int fetch(void)
{
	return pt_insn_event(decoder, &event, sizeof event);
}

static int drain(int flags)
{
	while (flags >= 0 && flags & P)
		flags = fetch();
	return flags;
}

static void allocate(void)
{
	pt_insn_free_decoder(decoder);
	decoder = pt_insn_alloc_decoder(&config);
	pt_image_set_callback(pt_insn_get_image(decoder), read_memory, &memory);
}

static void start(void)
{
	allocate();
	CHECK(drain(pt_insn_sync_forward(decoder)) >= 0);
}

static uint64_t sync_offset(void)
{
	uint64_t offset;
	CHECK(pt_insn_get_sync_offset(decoder, &offset) == 0);
	return offset;
}

static void flags_tell_the_state_after_each_call(void)
{
	RECORD(PSB, PSBEND, MODE, WITH_IP(tip_pge, 0x1008), PGD, WITH_IP(tip_pge, 0x100a), PGD);
	allocate();
	CHECK(next() == -pte_nosync && fetch() == -pte_nosync && pt_insn_resync(decoder) == -pte_nosync);
	CHECK(pt_insn_sync_forward(decoder) == (P | S));
	CHECK(next() == -pte_event_ignored);
	CHECK(fetch() == P && event.type == ptev_enabled && !event.variant.enabled.resumed);
	CHECK(fetch() == 0 && event.type == ptev_exec_mode);
	CHECK(fetch() == -pte_bad_query);
	CHECK(next() == P && insn.iclass == ptic_far_call);
	CHECK(fetch() == (P | S) && event.type == ptev_disabled && event.ip_suppressed);
	CHECK(fetch() == 0 && event.variant.enabled.resumed);
	CHECK(next() == 0 && next() == P && fetch() == (S | E));
	CHECK(next() == -pte_eos && pt_insn_sync_forward(decoder) == -pte_eos);
}

static void code_goes_on_past_the_end_up_to_a_branch(void)
{
	for (int is_cut = 0; is_cut < 2; is_cut++) {
		RECORD(START(0x1006), TNT(1, 1), WITH_IP(tip, 0));
		config.end -= is_cut ? 3 : 9;
		start();
		CHECK(next() == E && insn.ip == 0x1006);
		CHECK(next() == E && next() == E && insn.ip == 0x1001);
		CHECK(next() == -pte_eos && insn.ip == 0x1006 && insn.iclass == ptic_cond_jump);
		CHECK(next() == -pte_eos && insn.iclass == ptic_error);
	}
}

static void an_error_repeats_until_a_sync_or_resync(void)
{
	RECORD(START(0x1000), WITH_IP(tip, 0x100a), TNT(1, 1), PACKET(ptw, .ptw = { 7 }), WITH_IP(tip, 0x1008),
	       PGD);
	start();
	CHECK(next() == 0 && next() == 0);
	CHECK(next() == -pte_bad_query && insn.ip == 0x1006 && insn.size == 2);
	CHECK(next() == -pte_bad_query && insn.ip == 0x1006);
	CHECK(pt_insn_resync(decoder) == 0 && next() == 0 && insn.ip == 0x100a);
	CHECK(next() == -pte_retstack_empty && insn.iclass == ptic_return);
	CHECK(pt_insn_resync(decoder) == -pte_event_ignored);
	CHECK(fetch() >= 0 && event.variant.ptwrite.payload == 7);
	CHECK(pt_insn_resync(decoder) == 0 && next() == P && insn.ip == 0x1008);
	CHECK(fetch() == (S | E) && pt_insn_resync(decoder) == -pte_eos);
}

static void damage_is_an_event_that_cannot_be_fetched(void)
{
	RECORD(START(0x1000), TNT(1, 1), { ppt_pad }, START(0x100a), PGD);
	trace[30] = 0x05;
	start();
	CHECK(next() == 0 && next() == 0 && next() == P);
	CHECK(fetch() == -pte_bad_opc && next() == -pte_bad_opc);
	CHECK(drain(pt_insn_sync_forward(decoder)) == 0 && sync_offset() == 31);
}

static int unknown_calls;

static int measure(struct pt_packet_unknown *unknown, const struct pt_config *given, const uint8_t *at,
		   void *result)
{
	CHECK(given->begin == trace && at == trace + 30);
	unknown_calls++;
	return *(int *)result;
}

static void unknown_packets_are_skipped_as_the_callback_says(void)
{
	int result = 2;
	RECORD(START(0x1006), TNT(1, 1), { ppt_pad }, TNT(1, 1), TNT(1, 0), PGD);
	trace[30] = 0x05;
	config.decode = (struct pt_config_decode){ measure, &result };
	start();
	CHECK(next() == 0 && next() == 0 && next() == 0 && next() == 0 && next() == P && insn.ip == 0x1008);
	CHECK(unknown_calls == 1);
	result = -pte_not_supported;
	CHECK(drain(pt_insn_sync_set(decoder, 0)) == 0 && next() == P && fetch() == -pte_not_supported);
	result = 0;
	CHECK(drain(pt_insn_sync_set(decoder, 0)) == 0 && next() == P && fetch() == -pte_bad_opc);
}

static void syncs_visit_every_psb_once(void)
{
	RECORD(START(0x1000), PSB, WITH_IP(fup, 0x1000), PSBEND, START(0x1000), PGD, PSB, MODE);
	allocate();
	CHECK(pt_insn_sync_backward(decoder) == P && sync_offset() == 56 && drain(P) == 0);
	CHECK(pt_insn_sync_backward(decoder) == P && sync_offset() == 29);
	CHECK(pt_insn_sync_backward(decoder) == P && sync_offset() == 0);
	CHECK(pt_insn_sync_backward(decoder) == -pte_eos && sync_offset() == 0);
	CHECK(pt_insn_sync_forward(decoder) == P && sync_offset() == 29);
	CHECK(pt_insn_sync_forward(decoder) == P && sync_offset() == 56);
	CHECK(pt_insn_sync_forward(decoder) == -pte_eos);
	CHECK(pt_insn_sync_set(decoder, 1) == -pte_nosync);

	/* As LibAFL finds the last PSB. */
	RECORD(START(0x1006), TNT(1, 1), START(0x1000), TNT(1, 0), PGD);
	start();
	while (drain(next()) >= 0)
		continue;
	CHECK(pt_insn_sync_forward(decoder) == -pte_eos && sync_offset() == 0);
	CHECK(pt_insn_sync_backward(decoder) == P && sync_offset() == 30);
}

static void the_trace_may_be_rewritten_before_a_sync(void)
{
	RECORD(START(0x1006), TNT(1, 1));
	start();
	CHECK(next() == E && next() == E && insn.ip == 0x1000);
	RECORD(START(0x1006), TNT(1, 0));
	CHECK(drain(pt_insn_sync_set(decoder, 0)) == 0 && next() == E && next() == -pte_eos && insn.ip == 0x1008);
}

static void no_more_is_written_than_the_caller_has_room_for(void)
{
	union { struct pt_event event; struct pt_insn insn; uint8_t bytes[100]; } room;
	RECORD(START(0x1000), TNT(1, 1));
	for (size_t size = 0; size < sizeof room; size++) {
		allocate();
		memset(&room, 0xa5, sizeof room);
		CHECK(pt_insn_sync_forward(decoder) == P && pt_insn_event(decoder, &room.event, size) == 0);
		CHECK(size < 56 || room.event.variant.exec_mode.ip == 0x1000);
		for (size_t i = 56; i < sizeof room; i++)
			CHECK(room.bytes[i] == (i < size ? 0 : 0xa5));
		memset(&room, 0xa5, sizeof room);
		CHECK(pt_insn_next(decoder, &room.insn, size) == 0 && (size < 8 || room.insn.ip == 0x1000));
		for (size_t i = size < sizeof insn ? size : sizeof insn; i < sizeof room; i++)
			CHECK(room.bytes[i] == (i < size ? 0 : 0xa5));
	}
}

static void the_callback_is_asked_once_for_each_instruction_and_sync(void)
{
	RECORD(PSB, PACKET(pip, .pip = { 0x7000 }), MODE, WITH_IP(fup, 0x1000), PSBEND, TNT(6, 63), TNT(6, 62), PGD);
	start();
	int count = 1;
	while (next() == 0)
		count++;
	CHECK(count == 37 && memory.reads == 4 && memory.cr3 == 0x7000);
	code[0] = 0x50;
	CHECK(drain(pt_insn_sync_set(decoder, 0)) == 0 && next() == 0 && insn.raw[0] == 0x50);
	code[1] = 0xb9;
	pt_image_set_callback(pt_insn_get_image(decoder), read_memory, &memory);
	CHECK(next() == 0 && insn.ip == 0x1001 && insn.raw[0] == 0xb9);
}

static void a_failed_read_is_passed_on_and_tried_again(void)
{
	RECORD(START(0x1000), TNT(1, 0), PGD);
	memory.refused = 0x1001;
	memory.refusal = -pte_bad_lock;
	start();
	CHECK(next() == 0 && next() == -pte_bad_lock && insn.ip == 0x1001);
	memory.refusal = 0;
	CHECK(next() == -pte_internal);
	memory.refused = 0;
	CHECK(next() == 0 && insn.ip == 0x1001 && !insn.truncated);

	/* The decoder has read ahead while the code was still missing. */
	memory.refused = 0x1001;
	memory.most = 3;
	start();
	CHECK(next() == 0);
	memory.refused = 0;
	CHECK(next() == 0 && insn.size == 5 && insn.truncated && next() == 0 && !insn.truncated);
	memory.refused = 0x1004;
	start();
	CHECK(next() == 0 && next() == -pte_bad_insn && insn.ip == 0x1001);
}

static int add_section(uint8_t *buffer, size_t size, const struct pt_asid *asid, uint64_t ip, void *image)
{
	CHECK(pt_image_add_file(image, "code", 0, 100, NULL, 0x1000) == 0);
	pt_image_set_callback(image, NULL, NULL);
	return read_memory(buffer, size, asid, ip, &memory);
}

static void an_image_may_change_at_any_time_and_go_first(void)
{
	struct pt_image *image = pt_image_alloc(NULL);
	struct pt_image_section_cache *cache = pt_iscache_alloc(NULL);
	RECORD(START(0x1000), TNT(6, 63), TNT(6, 63), TNT(6, 62), PGD);
	start();
	CHECK(pt_insn_set_image(decoder, image) == 0 && next() == -pte_nomap && insn.ip == 0x1000);
	save("code", code, sizeof code);
	pt_image_set_callback(image, add_section, image);
	for (int i = 0; i < 31; i++)
		CHECK(next() == 0 && insn.isid == 0);
	CHECK(memory.reads == 1);

	CHECK(pt_iscache_add_file(cache, save("patch", "\xbb", 1), 0, 1, 0x1001) == 1 && !unlink("patch"));
	CHECK(pt_image_add_cached(image, cache, 1, NULL) == 0);
	pt_iscache_free(cache);
	CHECK(next() == 0 && insn.raw[0] == 0xbb && insn.isid == 1 && insn.truncated);
	CHECK(pt_insn_set_image(decoder, NULL) == 0 && pt_insn_get_image(decoder) != image);
	CHECK(next() == 0 && next() == 0 && next() == 0 && insn.raw[0] == 0xb8);

	struct pt_image *copy = pt_image_alloc(NULL);
	CHECK(pt_image_copy(copy, image) == 0 && pt_insn_set_image(decoder, copy) == 0);
	CHECK(next() == 0 && insn.iclass == ptic_cond_jump && next() == 0 && next() == 0 && insn.isid == 1);
	CHECK(pt_image_remove_by_filename(copy, "code", NULL) == 2);
	CHECK(pt_image_add_file(copy, ".", 0, 1, NULL, 0) == -pte_bad_file);
	pt_image_free(image);
	pt_image_free(copy);
}

/* Saves `code` as the start of a file that is large enough to be mapped. */
static const char *save_large(const char *name)
{
	CHECK(!truncate(save(name, code, sizeof code), 1 << 17));
	return name;
}

static int count_mappings(const char *name)
{
	char line[4096];
	int count = 0;
	FILE *maps = fopen("/proc/self/maps", "r");
	while (fgets(line, sizeof line, maps))
		count += !!strstr(line, name);
	fclose(maps);
	return count;
}

static void sections_of_a_file_share_it_until_it_changes(void)
{
	RECORD(START(0x1000), PGD);
	start();
	struct pt_image *image = pt_insn_get_image(decoder);
	save_large("large-code");
	for (uint64_t i = 1; i < 100; i++)
		CHECK(pt_image_add_file(image, "large-code", 0, 8, NULL, i << 20) == 0);
	CHECK(count_mappings("large-code") == 1);

	CHECK(pt_image_add_file(image, save("small", "\x90", 1), 0, 1, NULL, 0x2000) == 0);
	CHECK(pt_image_add_file(image, save("small", "\xf8", 1), 0, 1, NULL, 0x1000) == 0);
	CHECK(next() == 0 && insn.raw[0] == 0xf8);
}

static void replaced_sections_are_let_go(void)
{
	char name[32];
	struct pt_image *image = pt_image_alloc(NULL);
	struct pt_image_section_cache *cache = pt_iscache_alloc(NULL);
	CHECK(pt_iscache_add_file(cache, save("kept", "\x90", 1), 0, 1, 0x1000) == 1);
	CHECK(pt_image_add_cached(image, cache, 1, NULL) == 0);
	RECORD(START(0x1000), PGD);
	allocate();
	pt_insn_set_image(decoder, image);
	for (int round = 0; round < 2400; round++) {
		sprintf(name, "compiled-%d", round);
		CHECK(pt_image_add_file(image, save_large(name), 1, 99, NULL, 0x1001) == 0 && !unlink(name));
		/* With a callback, a decoder keeps the whole image. */
		pt_image_set_callback(image, round < 1200 ? NULL : read_memory, &memory);
		CHECK(drain(pt_insn_sync_set(decoder, 0)) >= 0);
		CHECK(next() == 0 && insn.isid == 1 && next() == 0 && insn.isid == 0);
		if (round % 1200 == 1199)
			CHECK(count_mappings("compiled-") < 1100);
	}
	CHECK(pt_image_remove_by_filename(image, "kept", NULL) == 1);
	pt_iscache_free(cache);
	pt_image_free(image);
}

static void a_block_holds_what_ran_before_an_error(void)
{
	struct pt_block block;
	RECORD(START(0x1000), WITH_IP(tip, 0x2000), PGD);
	config.flags.variant.block.end_on_call = 1;
	struct pt_block_decoder *blocks = pt_blk_alloc_decoder(&config);
	CHECK(pt_blk_get_config(blocks)->flags.variant.block.end_on_call);
	pt_image_set_callback(pt_blk_get_image(blocks), read_memory, &memory);
	CHECK(pt_blk_sync_backward(blocks) == P && pt_blk_event(blocks, &event, sizeof event) == 0);
	CHECK(pt_blk_next(blocks, &block, sizeof block) == -pte_bad_query);
	CHECK(block.ninsn == 3 && block.end_ip == 0x1006 && block.iclass == ptic_cond_jump);
	CHECK(pt_blk_resync(blocks) == 0 && pt_blk_next(blocks, &block, sizeof block) == -pte_nomap);
	CHECK(block.ninsn == 0 && block.ip == 0x2000);
	pt_blk_free_decoder(blocks);
}

static void a_loop_that_never_ends_is_an_error(void)
{
	memcpy(code, "\xeb\xfe", 2);
	RECORD(START(0x1000), TNT(1, 1));
	start();
	CHECK(next() == 0 && next() == -pte_bad_query);
	RECORD(START(0x1000));
	start();
	CHECK(next() == -pte_eos);
}

static void the_event_decoder_yields_branches_and_newer_events(void)
{
	RECORD(PSB, PACKET(tsc, .tsc = { 99 }), PSBEND,
	       PACKET(mode, .mode = { pt_mol_exec, { { .csl = 1, .iflag = 1 } } }), WITH_IP(tip_pge, 0x1000),
	       TNT(3, 6), WITH_IP(tip, 0x2000), PACKET(evd, .evd = { pt_evd_cr2, 0xbad }),
	       PACKET(cfe, .cfe = { pt_cfe_intr, 14, 1 }), WITH_IP(fup, 0x2001),
	       PACKET(evd, .evd = { pt_evd_vmxq, 5 }), PACKET(cfe, .cfe = { pt_cfe_vmexit_intr, 32, 1 }),
	       WITH_IP(fup, 0x2002), PACKET(trig, .trig = { 3, 9, .icntv = 1, .mult = 1 }));
	config.flags.variant.event.enable_iflags_events = 1;
	struct pt_event_decoder *events = pt_evt_alloc_decoder(&config);
	uint64_t offset;
#define NEXT(kind) (pt_evt_next(events, &event, sizeof event) == 0 && event.type == ptev_##kind)
#define V event.variant
	CHECK(pt_evt_next(events, &event, sizeof event) == -pte_nosync && pt_evt_sync_forward(events) == 0);
	CHECK(NEXT(disabled) && event.status_update && event.ip_suppressed && event.has_tsc && event.tsc == 99);
	CHECK(NEXT(enabled) && !event.status_update && V.enabled.ip == 0x1000);
	CHECK(NEXT(exec_mode) && NEXT(iflags) && V.iflags.iflag && V.iflags.ip == 0x1000);
	CHECK(NEXT(tnt) && V.tnt.bits == 6 && V.tnt.size == 3 && NEXT(tip) && V.tip.ip == 0x2000);
	CHECK(NEXT(interrupt) && V.interrupt.has_cr2 && V.interrupt.vector == 14);
	CHECK(V.interrupt.cr2 == 0xbad && V.interrupt.ip == 0x2001);
	CHECK(NEXT(vmexit) && V.vmexit.has_vector && !V.vmexit.has_vmxr && V.vmexit.has_vmxq);
	CHECK(V.vmexit.vector == 32 && V.vmexit.vmxq == 5 && V.vmexit.ip == 0x2002);
	CHECK(NEXT(trig) && V.trig.trbv == 3 && V.trig.icnt == 9 && V.trig.mult);
	CHECK(pt_evt_next(events, &event, sizeof event) == -pte_eos && pt_evt_sync_forward(events) == -pte_eos);
	CHECK(pt_evt_get_offset(events, &offset) == 0 && trace + offset == pt_evt_get_config(events)->end);
	CHECK(pt_evt_sync_backward(events) == 0 && pt_evt_get_sync_offset(events, &offset) == 0 && offset == 0);
	CHECK(pt_evt_sync_set(events, 0) == 0 && NEXT(disabled));
	pt_evt_free_decoder(events);
}

static void newer_packets_come_back_as_they_were_encoded(void)
{
	struct pt_packet packet;
	RECORD(PACKET(cfe, .cfe = { 29, 3, 1 }), PACKET(evd, .evd = { pt_evd_vmxr, 1ull << 63 }),
	       PACKET(trig, .trig = { 0x81, 0x1234, 1, 1, 0 }), PACKET(mode, .mode = { 0, { { 0, 1, 1 } } }));
	CHECK(!memcmp(trace, "\x02\x13\x9d\x03" "\x02\x53\x02\0\0\0\0\0\0\0\x80" "\xd9\xc0\x81\x34\x12" "\x99\x06", 22));
	struct pt_packet_decoder *packets = pt_pkt_alloc_decoder(&config);
#define READ(kind, size) (pt_pkt_next(packets, &packet, sizeof packet) == size && packet.type == ppt_##kind)
#define L packet.payload
	CHECK(pt_pkt_sync_set(packets, 0) == 0);
	CHECK(READ(cfe, 4) && L.cfe.type == 29 && L.cfe.vector == 3 && L.cfe.ip);
	CHECK(READ(evd, 11) && L.evd.type == pt_evd_vmxr && L.evd.payload == 1ull << 63);
	CHECK(READ(trig, 5) && L.trig.trbv == 0x81 && L.trig.icnt == 0x1234 && L.trig.ip && L.trig.icntv && !L.trig.mult);
	CHECK(READ(mode, 2) && L.mode.bits.exec.iflag && pt_get_exec_mode(&L.mode.bits.exec) == ptem_32bit);
	pt_pkt_free_decoder(packets);
	CHECK(pt_set_exec_mode(ptem_64bit).csl && !pt_set_exec_mode(ptem_64bit).csd && pt_ptw_size(1) == 8);
}

static void a_tick_follows_a_branch_with_a_new_time(void)
{
	RECORD(PSB, PACKET(tsc, .tsc = { 5 }), MODE, WITH_IP(fup, 0x100b), PSBEND, PACKET(tsc, .tsc = { 9 }),
	       WITH_IP(tip, 0x1008), PGD);
	config.flags.variant.insn.enable_tick_events = 1;
	start();
	CHECK(next() == P && fetch() == 0 && event.type == ptev_tick && event.tsc == 9);
	CHECK(event.variant.tick.ip == 0x100b);
}

int main(int argc, char **argv)
{
#define CASE(name) { #name, name }
	const struct { const char *name; void (*run)(void); } cases[] = {
		CASE(flags_tell_the_state_after_each_call),
		CASE(code_goes_on_past_the_end_up_to_a_branch),
		CASE(an_error_repeats_until_a_sync_or_resync),
		CASE(damage_is_an_event_that_cannot_be_fetched),
		CASE(unknown_packets_are_skipped_as_the_callback_says),
		CASE(syncs_visit_every_psb_once),
		CASE(the_trace_may_be_rewritten_before_a_sync),
		CASE(no_more_is_written_than_the_caller_has_room_for),
		CASE(the_callback_is_asked_once_for_each_instruction_and_sync),
		CASE(a_failed_read_is_passed_on_and_tried_again),
		CASE(an_image_may_change_at_any_time_and_go_first),
		CASE(sections_of_a_file_share_it_until_it_changes),
		CASE(replaced_sections_are_let_go),
		CASE(a_block_holds_what_ran_before_an_error),
		CASE(a_loop_that_never_ends_is_an_error),
		CASE(the_event_decoder_yields_branches_and_newer_events),
		CASE(newer_packets_come_back_as_they_were_encoded),
		CASE(a_tick_follows_a_branch_with_a_new_time),
	};
	CHECK(pt_library_version().minor == LIBIPT_VERSION_MINOR);
	for (size_t i = 0; i < sizeof cases / sizeof *cases; i++)
		if (argc == 1)
			puts(cases[i].name);
		else if (!strcmp(argv[1], cases[i].name))
			cases[i].run();
	pt_insn_free_decoder(decoder);
}

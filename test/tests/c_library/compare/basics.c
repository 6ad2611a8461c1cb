/* What needs no trace: texts, errata, configurations, null pointers and calls before a sync. */
#include "compare.h"

static void compare_errata(void)
{
	struct pt_errata errata[2];
	for (int number = 0; number < 3 * 256; number++) {
		struct pt_cpu cpu = { number < 512, number < 256 ? 6 : 15, number % 256, number % 5 };
		int result[2];
		EACH(memset(&errata[side], 0xff, sizeof *errata); result[side] = pt->cpu_errata(&errata[side], &cpu))
		if (intended(result[OURS] == 0 && result[THEIRS] == -pte_bad_cpu, "Newer processors"))
			continue;
		if (intended(errata[OURS].skl014 < errata[THEIRS].skl014 && cpu.model >= 0x8f, "Newer processors"))
			errata[THEIRS].skl014 = 0;
		SAME(result[side]);
		SAME(*(uint32_t *)&errata[side]);
		SAME(memcmp(&errata[side], &errata[THEIRS], sizeof *errata));
	}
	SAME(pt->cpu_errata(NULL, &(struct pt_cpu){ 0 }));
	SAME(pt->cpu_errata(errata, NULL));
}

/* For the functions that every decoder has. `...` is the query decoder's extra argument. */
#define COMPARE_UNSYNCHRONISED(p, decoder, ...) do { \
	SAME(!pt->p##_alloc_decoder(NULL)); \
	SAME(!pt->p##_get_config(NULL)); \
	SAME(pt->p##_sync_forward(NULL, ##__VA_ARGS__)); \
	SAME(pt->p##_sync_backward(NULL, ##__VA_ARGS__)); \
	SAME(pt->p##_sync_set(NULL, ##__VA_ARGS__, 0)); \
	SAME(pt->p##_get_offset(NULL, &number)); \
	SAME(pt->p##_get_sync_offset(NULL, &number)); \
	EACH(pt->p##_free_decoder(NULL)) \
	for (config.size = 0; config.size <= sizeof config + 8; config.size += 8) { \
		EACH(decoder[side] = pt->p##_alloc_decoder(&config)) \
		if (SAME(decoder[side] != NULL)) { \
			SAME(pt->p##_get_config(decoder[side])->end); \
			SAME(pt->p##_get_config(decoder[side])->mtc_freq); \
		} \
		EACH(pt->p##_free_decoder(decoder[side])) \
	} \
	config.size = sizeof config; \
	SAME(!pt->p##_alloc_decoder(&(struct pt_config){ sizeof config, config.end, config.begin })); \
	SAME(!pt->p##_alloc_decoder(&(struct pt_config){ sizeof config, NULL, config.end })); \
	EACH(decoder[side] = pt->p##_alloc_decoder(&config)) \
	SAME(pt->p##_get_offset(decoder[side], &number)); \
	SAME(pt->p##_get_offset(decoder[side], NULL)); \
	SAME(pt->p##_get_sync_offset(decoder[side], &number)); \
	SAME(pt->p##_get_sync_offset(decoder[side], NULL)); \
	SAME(pt->p##_sync_forward(decoder[side], ##__VA_ARGS__)); \
	SAME(pt->p##_sync_backward(decoder[side], ##__VA_ARGS__)); \
	SAME(pt->p##_sync_set(decoder[side], ##__VA_ARGS__, sizeof trace + 1)); \
} while (0)

#define COMPARE_CLOCKS(p, decoder) do { \
	SAME(pt->p##_time(NULL, &number, NULL, NULL)); \
	SAME(pt->p##_time(decoder[side], NULL, NULL, NULL)); \
	SAME(number = 1, pt->p##_time(decoder[side], &number, NULL, NULL) + 100 * number); \
	SAME(pt->p##_core_bus_ratio(NULL, &ratio)); \
	SAME(pt->p##_core_bus_ratio(decoder[side], NULL)); \
	SAME(pt->p##_core_bus_ratio(decoder[side], &ratio)); \
	SAME(pt->p##_event(NULL, &event, sizeof event)); \
	SAME(pt->p##_event(decoder[side], NULL, sizeof event)); \
} while (0)

#define COMPARE_FLOW(p, decoder, code) do { \
	COMPARE_UNSYNCHRONISED(p, decoder); \
	COMPARE_CLOCKS(p, decoder); \
	SAME(pt->p##_next(NULL, &code, sizeof code)); \
	SAME(pt->p##_next(decoder[side], NULL, sizeof code)); \
	SAME(!pt->p##_get_image(NULL)); \
	SAME(!pt->p##_get_image(decoder[side])); \
	SAME(pt->p##_set_image(NULL, NULL)); \
	SAME(pt->p##_set_image(decoder[side], NULL)); \
	SAME(pt->p##_asid(NULL, asid, sizeof *asid)); \
	SAME(pt->p##_asid(decoder[side], NULL, sizeof *asid)); \
	for (size_t size = 0; size <= sizeof *asid; size += 4) { \
		memset(asid, 7, sizeof asid); \
		SAME(pt->p##_asid(decoder[side], &asid[side], size)); \
		SAME(memcmp(&asid[side], &asid[THEIRS], sizeof *asid)); \
	} \
	int result[2]; \
	EACH(result[side] = pt->p##_next(decoder[side], &code, sizeof code)) \
	REQUIRE(intended(result[OURS] == -pte_nosync && result[THEIRS] < 0, "Decoding before a sync")); \
	EACH(pt->p##_free_decoder(decoder[side])) \
} while (0)

static void compare_unsynchronised(void)
{
	static uint8_t trace[40];
	struct { struct pt_config known; uint64_t newer; } longer = { { 0, trace, trace + sizeof trace } };
#define config longer.known
	config.mtc_freq = 3;
	uint64_t number;
	uint32_t ratio;
	int taken;
	struct pt_event event;
	struct pt_packet packet;
	struct pt_insn insn;
	struct pt_block block;
	struct pt_asid asid[2];

	struct pt_packet_decoder *packets[2];
	COMPARE_UNSYNCHRONISED(pkt, packets);
	SAME(pt->pkt_next(NULL, &packet, sizeof packet));
	SAME(pt->pkt_next(packets[side], NULL, sizeof packet));
	SAME(pt->pkt_next(packets[side], &packet, sizeof packet));
	EACH(pt->pkt_free_decoder(packets[side]))

	struct pt_query_decoder *queries[2];
	COMPARE_UNSYNCHRONISED(qry, queries, &number);
	COMPARE_CLOCKS(qry, queries);
	SAME(pt->qry_event(queries[side], &event, 39));
	SAME(pt->qry_cond_branch(NULL, &taken));
	SAME(pt->qry_cond_branch(queries[side], NULL));
	SAME(pt->qry_indirect_branch(NULL, &number));
	SAME(pt->qry_indirect_branch(queries[side], NULL));
	EACH(pt->qry_free_decoder(queries[side]))

	struct pt_insn_decoder *instructions[2];
	COMPARE_FLOW(insn, instructions, insn);
	struct pt_block_decoder *blocks[2];
	COMPARE_FLOW(blk, blocks, block);

	SAME(!pt->alloc_encoder(NULL));
	SAME(!pt->enc_get_config(NULL));
	SAME(pt->enc_next(NULL, &packet));
	SAME(pt->enc_sync_set(NULL, 0));
	SAME(pt->enc_get_offset(NULL, &number));
	EACH(pt->free_encoder(NULL))
}

static void compare_null_images(void)
{
	struct pt_image *image[2];
	struct pt_image_section_cache *cache[2];
	uint8_t byte;
	EACH(image[side] = pt->image_alloc("name"); cache[side] = pt->iscache_alloc(NULL))
	SAME(strcmp(pt->image_name(image[side]), "name"));
	SAME(pt->image_name(NULL));
	SAME(pt->iscache_name(cache[side]));
	SAME(pt->iscache_name(NULL));
	SAME(pt->image_add_file(NULL, "/", 0, 1, NULL, 0));
	SAME(pt->image_add_file(image[side], NULL, 0, 1, NULL, 0));
	SAME(pt->image_add_cached(NULL, cache[side], 1, NULL));
	SAME(pt->image_add_cached(image[side], NULL, 1, NULL));
	SAME(pt->image_copy(NULL, image[side]));
	SAME(pt->image_copy(image[side], NULL));
	SAME(pt->image_remove_by_filename(NULL, "/", NULL));
	SAME(pt->image_remove_by_filename(image[side], NULL, NULL));
	SAME(pt->image_remove_by_asid(NULL, NULL));
	SAME(pt->image_set_callback(NULL, NULL, NULL));
	SAME(pt->iscache_add_file(NULL, "/", 0, 1, 0));
	SAME(pt->iscache_add_file(cache[side], NULL, 0, 1, 0));
	SAME(pt->iscache_read(NULL, &byte, 1, 1, 0));
	SAME(pt->iscache_read(cache[side], NULL, 1, 1, 0));
	SAME(pt->iscache_set_limit(NULL, 1));
	SAME(pt->iscache_set_limit(cache[side], 1));
	int result[2];
	EACH(result[side] = pt->image_add_file(image[side], "missing", 0, 1, NULL, 0))
	REQUIRE(intended(result[OURS] == -pte_bad_file && result[THEIRS] == -pte_invalid, "A missing file"));
	EACH(pt->image_free(image[side]); pt->iscache_free(cache[side]); pt->image_free(NULL); pt->iscache_free(NULL))
}

void compare_basics(void)
{
	for (int code = -2; code < 40; code++)
		SAME(strcmp(pt->errstr(code), libraries[THEIRS].errstr(code)));
	SAME(pt->library_version().major);
	compare_errata();
	compare_unsynchronised();
	compare_null_images();
}

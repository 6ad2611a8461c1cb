/* Going from PSB to PSB with the decoders that read ahead. */
#include "compare.h"

/* Whether no TNT or TIP lies between these offsets. */
static bool has_only_header(const struct example *example, uint64_t from, uint64_t to)
{
	struct pt_config config = example->config;
	struct pt_packet packet;
	bool has_branch = false;
	config.end = config.begin + to;
	struct pt_packet_decoder *decoder = libraries[THEIRS].pkt_alloc_decoder(&config);
	libraries[THEIRS].pkt_sync_set(decoder, from);
	while (libraries[THEIRS].pkt_next(decoder, &packet, sizeof packet) >= 0)
		has_branch |= packet.type >= ppt_tip && packet.type <= ppt_tnt_64;
	libraries[THEIRS].pkt_free_decoder(decoder);
	return !has_branch;
}

/* `...` is the query decoder's extra argument. Only ours has flags after a search backward. */
#define COMPARE_SEARCHES(p, type, ...) do { \
	struct type *decoder[2]; \
	uint64_t offset[2] = { 0 }; \
	EACH(decoder[side] = pt->p##_alloc_decoder(&example->config)) \
	for (int call = 0, was_forward = 0, is_forward = one_in(2); call < 30; call++, is_forward ^= one_in(8)) { \
		int result[2]; \
		EACH(result[side] = is_forward ? pt->p##_sync_forward(decoder[side], ##__VA_ARGS__) \
					       : pt->p##_sync_backward(decoder[side], ##__VA_ARGS__)) \
		bool has_turned = was_forward && !is_forward; \
		EACH(pt->p##_get_sync_offset(decoder[side], &offset[side])) \
		if (intended(has_turned && result[THEIRS] >= 0 && offset[THEIRS] == last_offset, "`sync_backward`")) \
			break; \
		bool follows_header = is_forward && result[OURS] >= 0 && offset[OURS] != offset[THEIRS] && \
				      has_only_header(example, last_offset, offset[OURS]); \
		if (intended(follows_header, "A PSB right after a header")) \
			break; \
		was_forward = result[OURS] < 0 ? was_forward : is_forward; \
		if (!intended(!is_forward && result[OURS] > 0 && result[THEIRS] == 0, "`sync_backward`")) \
			SAME(result[side] < 0 ? result[side] : result[side] & pts_ip_suppressed); \
		last_offset = SAME(offset[side]); \
	} \
	EACH(pt->p##_free_decoder(decoder[side])) \
} while (0)

void compare_searches(const struct example *example)
{
	COMPARE_SEARCHES(qry, pt_query_decoder, &(uint64_t){ 0 });
	COMPARE_SEARCHES(insn, pt_insn_decoder);
	COMPARE_SEARCHES(blk, pt_block_decoder);
}

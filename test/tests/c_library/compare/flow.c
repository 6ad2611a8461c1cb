/* The instruction decoder and the block decoder. An instruction is taken as a block of one. */
#include "compare.h"

static bool is_block_decoder, has_newer_instructions;
static enum pt_insn_class last_class;
static void *decoder[2];
static struct pt_image *image[2];
static struct pt_image_section_cache *cache[2];

#define FLOW(name, ...) (is_block_decoder ? pt->blk_##name(decoder[side], ##__VA_ARGS__) \
					  : pt->insn_##name(decoder[side], ##__VA_ARGS__))

static int read_memory(uint8_t *buffer, size_t size, const struct pt_asid *asid, uint64_t ip, void *context)
{
	const struct example *example = context;
	REQUIRE(size <= pt_max_insn_size && asid->size == sizeof *asid);
	for (int i = example->section_count; i--;) {
		const struct section *section = &example->sections[i];
		if (ip - section->address < section->size) {
			size_t rest = section->address + section->size - ip;
			memcpy(buffer, section->bytes + (ip - section->address), size < rest ? size : rest);
			return size < rest ? size : rest;
		}
	}
	return -pte_nomap;
}

/* Puts a section into the images in one of three ways. The callback has those that are left out. */
static void place(const struct section *section)
{
	int way = below(3);
	SAME(pt->image_remove_by_filename(image[side], section->path, NULL));
	if (way == 0)
		SAME(pt->image_add_file(image[side], section->path, 0, -1, NULL, section->address));
	if (way == 1) {
		int isid = SAME(pt->iscache_add_file(cache[side], section->path, 0, -1, section->address));
		SAME(pt->image_add_cached(image[side], cache[side], isid, NULL));
	}
}

static int next(int side, struct pt_block *block)
{
	const struct library *pt = &libraries[side];
	*block = (struct pt_block){ 0 };
	if (is_block_decoder)
		return pt->blk_next(decoder[side], block, sizeof *block);
	struct pt_insn insn = { 0 };
	int flags = pt->insn_next(decoder[side], &insn, sizeof insn);
	*block = (struct pt_block){ insn.ip, insn.ip, insn.isid, insn.mode, insn.iclass, insn.iclass != ptic_error,
				    .size = insn.size, .speculative = insn.speculative, .truncated = insn.truncated };
	memcpy(block->raw, insn.raw, insn.size);
	return flags;
}

/* Fetches all pending events, and leaves the last results. Returns whether there were any. */
static bool fetch_events(int flags[2])
{
	struct pt_event event;
	bool has_fetched = false;
	EACH(while (flags[side] >= 0 && flags[side] & pts_event_pending) {
		has_fetched = true;
		if ((flags[side] = FLOW(event, &event, sizeof event)) >= 0)
			add_event(side, &event);
	})
	if (flags[OURS] >= 0 && flags[THEIRS] >= 0)
		compare_event_counts(false);
	return has_fetched;
}

static int run_ours_on(void)
{
	const int side = OURS;
	const struct library *pt = &libraries[side];
	struct pt_block block;
	struct pt_event event;
	int result = 0;
	while (result >= 0)
		if ((result = next(side, &block)) == -pte_event_ignored)
			result = FLOW(event, &event, sizeof event);
	return result;
}

static void compare_state(void)
{
	uint32_t ratio[2] = { 0 };
	struct pt_asid asid[2];
	SAME(FLOW(core_bus_ratio, &ratio[side]), ratio[side]);
	SAME(FLOW(asid, &asid[side], sizeof *asid));
	SAME(asid[side].cr3), SAME(asid[side].vmcs);
}

static bool times_differ(void)
{
	struct { uint64_t time; uint32_t lost_mtc, lost_cyc; } now[2];
	int result[2];
	EACH(result[side] = FLOW(time, &now[side].time, &now[side].lost_mtc, &now[side].lost_cyc))
	return result[OURS] != result[THEIRS] || memcmp(&now[OURS], &now[THEIRS], sizeof *now);
}

/* Whether damage has led the two to different `code` in an intended way. */
static bool have_parted(const struct pt_block code[2], bool has_returned)
{
	if (code[OURS].ip != code[THEIRS].ip)
		return intended(has_returned, "A near return with a TIP");
	if (is_block_decoder)
		return intended(code[OURS].mode != code[THEIRS].mode, "The same bytes in two execution modes");
	bool differ = code[OURS].size != code[THEIRS].size || code[OURS].iclass != code[THEIRS].iclass;
	has_newer_instructions |= differ;
	return intended(differ, "Newer instructions");
}

/* Takes code from both until they stand after the same instruction, or one has failed. Returns
 * the class of that instruction. */
static enum pt_insn_class compare_code(int flags[2], const struct example *example)
{
	struct pt_block first[2], last[2];
	int64_t count[2] = { 0 };
	bool has_returned = last_class == ptic_return;
	has_disabled = false;
	EACH(flags[side] = next(side, &first[side]); last[side] = first[side]; count[side] = first[side].ninsn)
	while (count[OURS] != count[THEIRS]) {
		int side = count[OURS] < count[THEIRS] ? OURS : THEIRS;
		if (flags[side] < 0 || flags[side] & pts_event_pending)
			break;
		intended(true, "Code that is met for the first time");
		struct pt_block more;
		flags[side] = next(side, &more);
		count[side] += more.ninsn;
		if (more.ninsn)
			last[side] = more;
	}
	REQUIRE(flags[OURS] < 0 || (last[OURS].ninsn && last[OURS].iclass));
	last_class = last[OURS].iclass;
	if (example->is_damaged && count[OURS] && count[THEIRS] && have_parted(first, has_returned)) {
		flags[OURS] = flags[THEIRS] = -1;
		return ptic_error;
	}
	if (flags[OURS] >= 0 && flags[THEIRS] >= 0)
		SAME(count[side]);
	if (!count[OURS] || count[OURS] != count[THEIRS])
		return ptic_error;
	if (first[THEIRS].ninsn)
		SAME(first[side].ip), SAME(first[side].mode), SAME(first[side].isid), SAME(first[side].speculative);
	last_ip = SAME(last[side].end_ip);
	if (!intended(last[THEIRS].iclass == ptic_error, "The class of a block"))
		SAME(last[side].iclass);
	if (SAME(last[side].truncated) || !is_block_decoder)
		SAME(last[side].size), SAME(memcmp(last[side].raw, last[THEIRS].raw, last[side].size));
	return last[OURS].iclass;
}

static void compare_flow(const struct example *example)
{
	struct pt_config config = example->config;
	int flags[2] = { -1, -1 };
	bool awaits_event = false;
	/* Most runs are left alone, since a question takes our decoder off its fast path. */
	uint64_t calm = one_in(3) ? 10 : 3000;
	config.flags.variant.block.end_on_call = is_block_decoder && one_in(4);
	config.flags.variant.block.end_on_jump = is_block_decoder && one_in(4);
	EACH({
		decoder[side] = is_block_decoder ? (void *)pt->blk_alloc_decoder(&config) : pt->insn_alloc_decoder(&config);
		cache[side] = pt->iscache_alloc(NULL);
		image[side] = FLOW(get_image);
		pt->image_set_callback(image[side], read_memory, (void *)example);
	})
	for (int i = 0; i < example->section_count; i++)
		place(&example->sections[i]);

	for (int call = 0, syncs = 0; call < 6000 && syncs < 5; call++) {
		enum pt_insn_class class = ptic_error;
		if (flags[OURS] < 0 || flags[THEIRS] < 0 || one_in(5000)) {
			last_offset = syncs++ ? some_psb(&config) : 0;
			forget_events();
			EACH(flags[side] = FLOW(sync_set, last_offset))
		} else {
			class = compare_code(flags, example);
		}
		if (fetch_events(flags) || !class)
			class = ptic_error, awaits_event = false;
		if (!are_in_step(flags, example, run_ours_on))
			continue;
		SAME(flags[side]);
		REQUIRE(!awaits_event || class != ptic_cond_jump);
		if (one_in(calm)) {
			uint64_t before = last_offset;
			REQUIRE(is_block_decoder ? !libraries[OURS].blk_get_offset(decoder[OURS], &last_offset)
						 : !libraries[OURS].insn_get_offset(decoder[OURS], &last_offset));
			REQUIRE(last_offset >= before);
			compare_state();
			/* Debian's library has the time of the next event already. */
			if (class == ptic_cond_jump && !example->has_deferred_tips)
				awaits_event = intended(times_differ(), "The time of a decoder");
		}
		if (one_in(10 * calm) && example->section_count)
			place(&example->sections[below(example->section_count)]);
	}
	EACH(FLOW(free_decoder); pt->iscache_free(cache[side]))
}

/* Whether the code has a loop of direct branches that the trace leads into. */
static bool has_endless_loop(const struct example *example)
{
	const struct library *pt = &libraries[OURS];
	struct pt_insn_decoder *walk = pt->insn_alloc_decoder(&example->config);
	struct pt_event event;
	struct pt_insn insn = { 0 };
	bool is_found = false;
	pt->image_set_callback(pt->insn_get_image(walk), read_memory, (void *)example);
	for (uint64_t psb = 0; psb < (uint64_t)(example->config.end - example->config.begin); psb++)
		for (int result = pt->insn_sync_set(walk, psb); result >= 0;) {
			result = result & pts_event_pending ? pt->insn_event(walk, &event, sizeof event)
							    : pt->insn_next(walk, &insn, sizeof insn);
			is_found |= result == -pte_bad_query && insn.iclass == ptic_error;
		}
	pt->insn_free_decoder(walk);
	return is_found;
}

void compare_flows(const struct example *example)
{
	is_block_decoder = has_newer_instructions = false;
	compare_flow(example);
	is_block_decoder = true;
	/* Debian's block decoder overflows its stack in such a loop. */
	if (!has_newer_instructions && !(example->is_damaged && intended(has_endless_loop(example), "A loop of direct branches")))
		compare_flow(example);
}

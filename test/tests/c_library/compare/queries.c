/* The query decoder. */
#include "compare.h"

static struct pt_query_decoder *decoder[2];

/* Fetches all pending events. Returns whether there were any. */
static bool fetch_events(int flags[2])
{
	struct pt_event event;
	bool has_fetched = false;
	EACH(while (flags[side] >= 0 && flags[side] & pts_event_pending) {
		has_fetched = true;
		if ((flags[side] = pt->qry_event(decoder[side], &event, sizeof event)) >= 0)
			add_event(side, &event);
	})
	return has_fetched;
}

static int run_ours_on(void)
{
	const struct library *pt = &libraries[OURS];
	struct pt_event event;
	uint64_t ip;
	int taken, result = 0;
	while (result >= 0)
		if ((result = pt->qry_cond_branch(decoder[OURS], &taken)) == -pte_bad_query &&
		    (result = pt->qry_indirect_branch(decoder[OURS], &ip)) == -pte_bad_query)
			result = pt->qry_event(decoder[OURS], &event, sizeof event);
	return result;
}

static void compare_clocks(void)
{
	uint64_t time[2];
	uint32_t number[2][2];
	SAME(pt->qry_time(decoder[side], &time[side], &number[side][0], &number[side][1]));
	SAME(time[side]), SAME(number[side][0]), SAME(number[side][1]);
	SAME(pt->qry_core_bus_ratio(decoder[side], &number[side][0]), number[side][0]);
}

void compare_queries(const struct example *example)
{
	uint64_t ip[2] = { 0 };
	int flags[2] = { -1, -1 }, taken[2];
	bool has_reached_over = false;
	EACH(decoder[side] = pt->qry_alloc_decoder(&example->config))
	for (int call = 0, syncs = 0; call < 3000 && syncs < 10; call++) {
		if (flags[OURS] < 0 || flags[THEIRS] < 0 || flags[OURS] & pts_eos || one_in(1000)) {
			last_offset = syncs++ ? some_psb(&example->config) : 0;
			forget_events();
			has_reached_over = false;
			EACH(flags[side] = pt->qry_sync_set(decoder[side], &ip[side], last_offset))
			if (flags[OURS] >= 0 && flags[THEIRS] >= 0)
				SAME(flags[side] & pts_ip_suppressed), SAME(ip[side]);
		} else {
			/* As for a return: first a bit, and then a target. Seldom a target alone. */
			bool is_early = one_in(1000), wants_target = is_early;
			has_reached_over |= is_early;
			if (!wants_target) {
				EACH(flags[side] = pt->qry_cond_branch(decoder[side], &taken[side]))
				wants_target = flags[OURS] == -pte_bad_query && flags[THEIRS] == -pte_bad_query;
				if (flags[OURS] >= 0 && flags[THEIRS] >= 0)
					SAME(taken[side]);
			}
			if (wants_target) {
				EACH(flags[side] = pt->qry_indirect_branch(decoder[side], &ip[side]))
				if (flags[OURS] >= 0 && flags[THEIRS] >= 0)
					last_ip = SAME(ip[side]);
				else if (flags[OURS] == -pte_bad_query && flags[THEIRS] == -pte_bad_query)
					flags[OURS] = flags[THEIRS] = 0;
				else if (intended(is_early && flags[THEIRS] == -pte_bad_query, "A new mode at a TIP"))
					flags[OURS] = flags[THEIRS];
			}
		}
		bool has_fetched = fetch_events(flags);
		libraries[OURS].qry_get_offset(decoder[OURS], &last_offset);
		if (!are_in_step(flags, example, run_ours_on))
			continue;
		compare_event_counts(true);
		if (!has_fetched && !intended(has_reached_over, "The time of a decoder"))
			compare_clocks();
	}
	EACH(pt->qry_free_decoder(decoder[side]))
}

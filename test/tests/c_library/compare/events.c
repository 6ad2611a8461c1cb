/* Events. */
#include "compare.h"

static void compare_event(const struct pt_event event[2])
{
#define FIELD(name) SAME(event[side].variant.name)
#define IP(name) (has_ip ? FIELD(name) : 0)
	int type = SAME(event[side].type);
	bool has_ip = !SAME(event[side].ip_suppressed);
	SAME(event[side].status_update);
	bool may_wait = !event[OURS].status_update && type != ptev_enabled && type != ptev_disabled &&
				 type != ptev_cbr;
	bool times_differ = event[OURS].has_tsc != event[THEIRS].has_tsc || event[OURS].tsc != event[THEIRS].tsc ||
			    event[OURS].lost_cyc != event[THEIRS].lost_cyc;
	if (!intended(may_wait && times_differ, "The time of an event") && SAME(event[side].has_tsc))
		SAME(event[side].tsc), SAME(event[side].lost_mtc), SAME(event[side].lost_cyc);
	switch (type) {
	case ptev_enabled: IP(enabled.ip), FIELD(enabled.resumed); break;
	case ptev_disabled: IP(disabled.ip); break;
	case ptev_async_disabled: FIELD(async_disabled.at), IP(async_disabled.ip); break;
	case ptev_async_branch: FIELD(async_branch.from), IP(async_branch.to); break;
	case ptev_paging: FIELD(paging.cr3), FIELD(paging.non_root); break;
	case ptev_async_paging: FIELD(async_paging.cr3), FIELD(async_paging.non_root), IP(async_paging.ip); break;
	case ptev_overflow: IP(overflow.ip); break;
	case ptev_exec_mode: FIELD(exec_mode.mode), IP(exec_mode.ip); break;
	case ptev_tsx: IP(tsx.ip), FIELD(tsx.speculative), FIELD(tsx.aborted); break;
	case ptev_vmcs: FIELD(vmcs.base); break;
	case ptev_async_vmcs: FIELD(async_vmcs.base), IP(async_vmcs.ip); break;
	case ptev_exstop: IP(exstop.ip); break;
	case ptev_mwait: IP(mwait.ip), FIELD(mwait.hints), FIELD(mwait.ext); break;
	case ptev_pwre: FIELD(pwre.state), FIELD(pwre.sub_state); break;
	case ptev_pwrx: FIELD(pwrx.last), FIELD(pwrx.deepest), FIELD(pwrx.store); break;
	case ptev_ptwrite: IP(ptwrite.ip), FIELD(ptwrite.size), FIELD(ptwrite.payload); break;
	case ptev_tick: IP(tick.ip); break;
	case ptev_cbr: FIELD(cbr.ratio); break;
	case ptev_mnt: FIELD(mnt.payload);
	}
}

/* The events that one library has given and the other has not yet: changes of mode, and the rest. */
enum { MOST_WAITING = 100 };
static struct queue { struct pt_event events[MOST_WAITING][2]; int count[2]; } queues[2];
static enum pt_exec_mode their_mode;
bool has_disabled;

void forget_events(void)
{
	EACH(queues[0].count[side] = queues[1].count[side] = 0)
	their_mode = ptem_unknown;
}

void add_event(int side, const struct pt_event *event)
{
	bool is_mode = event->type == ptev_exec_mode;
	has_disabled |= side == OURS && event->type == ptev_disabled;
	/* Ours gives a PWRE with its PWRX, and no example has one. */
	if (intended(side == THEIRS && event->type == ptev_pwre, "The order of power events"))
		return;
	if (side == THEIRS && (is_mode || event->type == ptev_overflow)) {
		enum pt_exec_mode before = their_mode;
		their_mode = is_mode ? event->variant.exec_mode.mode : ptem_unknown;
		if (intended(is_mode && their_mode == before && !event->status_update, "A MODE.Exec that changes nothing"))
			return;
	}
	struct queue *queue = &queues[is_mode && !event->status_update];
	int index = queue->count[side]++;
	REQUIRE(index < MOST_WAITING);
	queue->events[index][side] = *event;
	if (index < queue->count[!side])
		compare_event(queue->events[index]);
	if (queue->count[side] == queue->count[!side])
		queue->count[OURS] = queue->count[THEIRS] = 0;
}

void compare_event_counts(bool mode_may_lead)
{
	SAME(queues[0].count[side]);
	if (!intended(mode_may_lead && queues[1].count[OURS] < queues[1].count[THEIRS], "A new mode at a TIP"))
		SAME(queues[1].count[side]);
}

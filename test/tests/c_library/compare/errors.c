/* How the two libraries may differ on a damaged example. On any other they must fail alike. */
#include "compare.h"

/* What the readers of packets can say. */
static bool is_damage(int result)
{
	return result == -pte_bad_opc || result == -pte_bad_packet || result == -pte_bad_context ||
	       result == -pte_noip || result == -pte_ip_suppressed || result == -pte_internal;
}

static bool is_out_of_place(int result)
{
	return is_damage(result) || result == -pte_bad_query || result == -pte_bad_status_update;
}

static bool differ_as_intended(int ours, int theirs, int (*run_ours_on)(void))
{
	if (ours == -pte_nosync)
		return intended(theirs < 0, "A sync where no PSB is");
	if ((ours >= 0 && ours & pts_eos && theirs >= 0) || theirs == -pte_eos)
		return intended(true, "A trace that ends inside a packet");
	if (ours >= 0 && (theirs == -pte_nomap || theirs == -pte_bad_insn) && run_ours_on() == theirs)
		return intended(true, "Unreadable code after a block");
	if (ours == -pte_bad_insn || theirs == -pte_bad_insn)
		return intended(true, "Newer instructions");
	if (ours == -pte_retstack_empty)
		return intended(true, "A near return with a TIP");
	if (ours >= 0 && has_disabled)
		return intended(theirs == -pte_bad_query || is_damage(theirs), "A TIP.PGD at an indirect jump");
	if (is_damage(theirs) && (ours < 0 || run_ours_on() != -pte_eos))
		return intended(true, "Damage");
	return intended(is_out_of_place(ours) || is_out_of_place(theirs) || theirs == -pte_bad_retcomp,
			"Packets out of place");
}

bool are_in_step(int flags[2], const struct example *example, int (*run_ours_on)(void))
{
	int kinds[2];
	EACH(kinds[side] = flags[side] < 0 ? flags[side] : flags[side] & pts_eos)
	if (kinds[OURS] != kinds[THEIRS] && example->is_damaged &&
	    differ_as_intended(flags[OURS], flags[THEIRS], run_ours_on)) {
		flags[OURS] = flags[THEIRS] = -1;
		return false;
	}
	return SAME(kinds[side]) >= 0;
}

bool has_mode_at_fup(const struct example *example)
{
	const struct library *pt = &libraries[THEIRS];
	struct pt_packet_decoder *decoder = pt->pkt_alloc_decoder(&example->config);
	struct pt_packet packet;
	bool is_in_header = false, mode_waits = false, is_found = false;
	while (pt->pkt_sync_forward(decoder) >= 0)
		while (pt->pkt_next(decoder, &packet, sizeof packet) >= 0) {
			is_found |= mode_waits && packet.type == ppt_fup;
			if (packet.type == ppt_psb || packet.type == ppt_psbend)
				is_in_header = packet.type == ppt_psb;
			if (packet.type == ppt_mode && packet.payload.mode.leaf == pt_mol_exec)
				mode_waits = !is_in_header;
			mode_waits &= packet.type != ppt_psb && (packet.type < ppt_fup || packet.type > ppt_tip_pgd);
		}
	pt->pkt_free_decoder(decoder);
	return is_found;
}

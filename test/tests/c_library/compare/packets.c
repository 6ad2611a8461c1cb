/* The packet decoder and the encoder. */
#include "compare.h"

static void compare_packet(const struct pt_packet packet[2])
{
#define FIELD(name) SAME(packet[side].payload.name)
	SAME(packet[side].size);
	switch (SAME(packet[side].type)) {
	case ppt_fup: case ppt_tip: case ppt_tip_pge: case ppt_tip_pgd:
		FIELD(ip.ipc), FIELD(ip.ip); break;
	case ppt_tnt_8: case ppt_tnt_64: FIELD(tnt.bit_size), FIELD(tnt.payload); break;
	case ppt_mode: FIELD(mode.leaf), FIELD(mode.bits.exec.csl), FIELD(mode.bits.exec.csd); break;
	case ppt_pip: FIELD(pip.cr3), FIELD(pip.nr); break;
	case ppt_vmcs: FIELD(vmcs.base); break;
	case ppt_cbr: FIELD(cbr.ratio); break;
	case ppt_tsc: FIELD(tsc.tsc); break;
	case ppt_tma: FIELD(tma.ctc), FIELD(tma.fc); break;
	case ppt_mtc: FIELD(mtc.ctc); break;
	case ppt_cyc: FIELD(cyc.value); break;
	case ppt_mnt: FIELD(mnt.payload); break;
	case ppt_exstop: FIELD(exstop.ip); break;
	case ppt_mwait: FIELD(mwait.hints), FIELD(mwait.ext); break;
	case ppt_ptw: FIELD(ptw.payload), FIELD(ptw.plc), FIELD(ptw.ip); break;
	case ppt_unknown: FIELD(unknown.packet), FIELD(unknown.priv); break;
	case ppt_pwre:
		FIELD(pwre.state), FIELD(pwre.sub_state);
		if (!intended(packet[OURS].payload.pwre.hw > packet[THEIRS].payload.pwre.hw, "The HW flag of a PWRE"))
			FIELD(pwre.hw);
		break;
	case ppt_pwrx:
		FIELD(pwrx.last), FIELD(pwrx.deepest), FIELD(pwrx.interrupt), FIELD(pwrx.store);
		FIELD(pwrx.autonomous);
	}
}

/* Gives unknown packets any size, or an error, by their bytes. */
static int measure(struct pt_packet_unknown *unknown, const struct pt_config *config,
		   const uint8_t *position, void *context)
{
	REQUIRE(unknown->packet == position && !unknown->priv && position < config->end);
	unknown->priv = context;
	const int sizes[] = { 1, 1, 2, 3, 200, 256, -pte_not_supported };
	return sizes[(position - config->begin) % 7];
}

/* A CFE, EVD or TRIG. */
static bool is_newer(const struct pt_config *config, uint64_t offset)
{
	const uint8_t *at = config->begin + offset;
	return at < config->end &&
	       (*at == 0xd9 || (*at == 2 && at + 1 < config->end && (at[1] == 0x13 || at[1] == 0x53)));
}

static bool is_inside_psb(const struct pt_config *config, uint64_t offset)
{
	for (uint64_t start = offset < 15 ? 0 : offset - 15; start < offset; start++)
		if (config->begin + start + 16 <= config->end &&
		    !memcmp(config->begin + start, "\2\202\2\202\2\202\2\202\2\202\2\202\2\202\2\202", 16))
			return true;
	return false;
}

static void decode(const struct pt_config *config, int calls)
{
	struct pt_packet_decoder *decoder[2];
	uint64_t size = config->end - config->begin, offset[2];
	bool is_stuck = true;
	EACH(decoder[side] = pt->pkt_alloc_decoder(config))
	while (calls--) {
		if (SAME(pt->pkt_get_offset(decoder[side], &offset[side])) == 0) {
			last_offset = SAME(offset[side]);
			SAME(pt->pkt_get_sync_offset(decoder[side], &offset[side]), offset[side]);
			is_stuck |= intended(is_newer(config, last_offset), "CFE, EVD and TRIG packets");
		}
		if (is_stuck || one_in(200)) {
			uint64_t anywhere = below(size + 2);
			int way = below(3);
			int result[2];
			EACH(result[side] = way == 0 ? pt->pkt_sync_forward(decoder[side]) :
					    way == 1 ? pt->pkt_sync_backward(decoder[side]) :
						       pt->pkt_sync_set(decoder[side], anywhere))
			if (way < 2 && intended(is_inside_psb(config, last_offset), "A search from inside a PSB"))
				EACH(result[side] = pt->pkt_sync_set(decoder[side], 0))
			if (intended(result[THEIRS] == -pte_internal, "A search from the very end"))
				result[THEIRS] = -pte_eos;
			is_stuck = SAME(result[side]) < 0;
			continue;
		}
		struct pt_packet packet[2];
		size_t room = one_in(20) ? below(sizeof *packet) : sizeof *packet;
		memset(packet, 0xa5, sizeof packet);
		is_stuck = SAME(pt->pkt_next(decoder[side], &packet[side], room)) < 0;
		SAME(memcmp((char *)&packet[side] + room, (char *)&packet[THEIRS] + room, sizeof *packet - room));
		if (!is_stuck && room == sizeof *packet)
			compare_packet(packet);
	}
	EACH(pt->pkt_free_decoder(decoder[side]))
}

void compare_packets(const struct example *example)
{
	struct pt_config config = example->config;
	if (one_in(2))
		config.decode.callback = measure, config.decode.context = &config;
	config.errata.skd007 = one_in(2);
	decode(&config, 2000);
}

static bool cannot_be_read_back(const struct pt_packet *packet)
{
	const struct pt_packet_tnt *tnt = &packet->payload.tnt;
	return (packet->type == ppt_tnt_8 && (!tnt->bit_size || tnt->payload >> tnt->bit_size)) ||
	       (packet->type == ppt_tnt_64 && !tnt->bit_size && !tnt->payload) ||
	       (packet->type == ppt_cyc && packet->payload.cyc.value >> 61);
}

void compare_encoder(void)
{
	/* The search for a PSB goes by aligned words, and Debian's reads a little beyond the end. */
	_Alignas(8) uint8_t bytes[2][304] = { { 0 } };
	struct pt_config config;
	struct pt_encoder *encoder[2];
	uint64_t offset[2];
	pt_config_init(&config);
	EACH(config.begin = bytes[side]; config.end = config.begin + sizeof *bytes - 8;
	     encoder[side] = pt->alloc_encoder(&config))
	SAME(pt->enc_get_config(encoder[side])->begin == bytes[side]);
	SAME(pt->enc_next(encoder[side], NULL));
	for (int call = 0; call < 100; call++) {
		struct pt_packet packet = { one_in(50) ? 100 : below(ppt_ptw + 1) };
		for (size_t word = 0; word < sizeof packet.payload; word += 8) {
			uint64_t value = below(0) >> below(64);
			memcpy((char *)&packet.payload + word, &value, sizeof value);
		}
		if (packet.type >= ppt_fup && packet.type <= ppt_tip_pgd)
			packet.payload.ip.ipc = below(8);
		else if (packet.type == ppt_tnt_8)
			packet.payload.tnt = (struct pt_packet_tnt){ below(9), below(8) };
		else if (packet.type == ppt_tnt_64)
			packet.payload.tnt.bit_size = below(50);
		else if (packet.type == ppt_mode)
			/* The next bit is the interrupt flag, which Debian's library lacks. */
			memcpy(&packet.payload, (uint32_t[]){ 0x20 * below(3), below(4) }, 8);
		else if (packet.type == ppt_ptw)
			packet.payload.ptw.plc = below(4);
		if (intended(cannot_be_read_back(&packet), "A packet that cannot be read back")) {
			REQUIRE(libraries[OURS].enc_next(encoder[OURS], &packet) == -pte_bad_packet);
			continue;
		}
		int result[2];
		EACH(result[side] = pt->enc_next(encoder[side], &packet))
		bool lacks_room = result[THEIRS] == -pte_eos;
		if (!intended(lacks_room && result[OURS] < 0 && result[OURS] != -pte_eos, "Two errors at once"))
			SAME(result[side]);
		SAME(memcmp(bytes[side], bytes[THEIRS], sizeof *bytes));
		SAME(pt->enc_get_offset(encoder[side], &offset[side]), offset[side]);
		uint64_t anywhere = below(sizeof *bytes + 5);
		if (one_in(60))
			SAME(pt->enc_sync_set(encoder[side], anywhere));
	}
	EACH(pt->free_encoder(encoder[side]))
	decode(&config, 300);
}

uint64_t some_psb(const struct pt_config *config)
{
	const struct library *pt = &libraries[THEIRS];
	struct pt_packet_decoder *decoder = pt->pkt_alloc_decoder(config);
	uint64_t chosen = 0;
	for (int count = 1; pt->pkt_sync_forward(decoder) >= 0; count++)
		if (one_in(count))
			pt->pkt_get_sync_offset(decoder, &chosen);
	pt->pkt_free_decoder(decoder);
	return chosen;
}

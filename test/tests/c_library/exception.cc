// gdb throws from its memory callback on Ctrl-C, and then frees the decoder.
#include <intel-pt.h>
#include <cstdio>
#include <initializer_list>

static int read_memory(uint8_t *buffer, size_t, const pt_asid *, uint64_t ip, void *interrupted_at)
{
	if (ip == *static_cast<uint64_t *>(interrupted_at))
		throw ip;
	*buffer = ip == 0x1002 ? 0xc3 : 0x90;
	return 1;
}

static int decode(pt_insn_decoder *decoder)
{
	pt_event event;
	pt_insn insn;
	int count = 0;
	for (int flags = pt_insn_sync_set(decoder, 0); flags >= 0;)
		if (flags & pts_event_pending)
			flags = pt_insn_event(decoder, &event, sizeof event);
		else if ((flags = pt_insn_next(decoder, &insn, sizeof insn)) >= 0)
			count++;
	return count;
}

int main()
{
	// PSB, FUP 0x1000, PSBEND, TIP.PGD
	uint8_t trace[] = "\2\202\2\202\2\202\2\202\2\202\2\202\2\202\2\202\x3d\x00\x10\2\x23\1";
	pt_config config;
	pt_config_init(&config);
	config.begin = trace;
	config.end = trace + sizeof trace;
	pt_insn_decoder *decoder = pt_insn_alloc_decoder(&config);
	uint64_t interrupted_at;
	pt_image_set_callback(pt_insn_get_image(decoder), read_memory, &interrupted_at);
	for (uint64_t address : { 0x1001, 0, 0x1002 }) {
		try {
			interrupted_at = address;
			printf("%d instructions\n", decode(decoder));
		} catch (uint64_t ip) {
			pt_insn insn;
			printf("caught %lx; %s\n", ip, pt_errstr(pt_errcode(pt_insn_next(decoder, &insn, sizeof insn))));
		}
	}
	pt_insn_free_decoder(decoder);
}

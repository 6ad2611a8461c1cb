/* Lists the address of each instruction in a raw trace: list TRACE CODE HEX_ADDRESS */
#include <intel-pt.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

/* Decodes from a sync on, and returns the error that ends that. */
static int list(struct pt_insn_decoder *decoder, int status)
{
	while (status >= 0) {
		struct pt_event event;
		struct pt_insn insn;
		if (status & pts_event_pending) {
			status = pt_insn_event(decoder, &event, sizeof event);
			continue;
		}
		status = pt_insn_next(decoder, &insn, sizeof insn);
		/* A branch that does not fit the trace has still run. */
		if (insn.iclass != ptic_error)
			printf("%" PRIx64 "\n", insn.ip);
	}
	return status;
}

int main(int argc, char **argv)
{
	FILE *file = argc == 4 ? fopen(argv[1], "rb") : NULL;
	long size = file && !fseek(file, 0, SEEK_END) ? ftell(file) : -1;
	uint8_t *trace = size > 0 && !fseek(file, 0, SEEK_SET) ? malloc(size) : NULL;
	if (!trace || fread(trace, size, 1, file) != 1) {
		fputs("usage: list TRACE CODE HEX_ADDRESS, with a trace that can be read\n", stderr);
		return 2;
	}

	struct pt_config config;
	pt_config_init(&config);
	config.begin = trace;
	config.end = trace + size;
	struct pt_insn_decoder *decoder = pt_insn_alloc_decoder(&config);
	int status = pt_image_add_file(pt_insn_get_image(decoder), argv[2], 0, UINT64_MAX, NULL,
				       strtoull(argv[3], NULL, 16));
	if (status < 0) {
		fprintf(stderr, "%s: %s\n", argv[2], pt_errstr(pt_errcode(status)));
		return 1;
	}

	while ((status = list(decoder, pt_insn_sync_forward(decoder))) != -pte_eos)
		fprintf(stderr, "%s; going on at the next PSB\n", pt_errstr(pt_errcode(status)));
	pt_insn_free_decoder(decoder);
	free(trace);
	return fclose(file);
}

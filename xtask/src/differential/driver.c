/* Lists what Intel's libipt decodes: driver LIMIT TRACE [ADDRESS FILE]...
 *
 * Prints one address a line, in hex, and stops with a message at the first error. It also
 * stops after LIMIT instructions, since libipt never leaves a loop that it has strayed into.
 */
#include <intel-pt.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

static void fail(const char *what, const char *why)
{
	fprintf(stderr, "%s: %s\n", what, why);
	exit(1);
}

static void load_trace(struct pt_config *config, const char *path)
{
	FILE *file = fopen(path, "rb");
	long size = file && !fseek(file, 0, SEEK_END) ? ftell(file) : -1;
	if (size <= 0 || fseek(file, 0, SEEK_SET) || !(config->begin = malloc(size)) ||
	    !fread(config->begin, size, 1, file))
		fail(path, "cannot be read");
	config->end = config->begin + size;
	fclose(file);
}

int main(int argc, char **argv)
{
	if (argc < 3 || argc % 2 == 0)
		fail("usage", "driver LIMIT TRACE [ADDRESS FILE]...");

	struct pt_config config;
	pt_config_init(&config);
	load_trace(&config, argv[2]);
	struct pt_insn_decoder *decoder = pt_insn_alloc_decoder(&config);
	if (!decoder)
		fail("libipt", "cannot make a decoder");

	for (int i = 3; i < argc; i += 2) {
		int added = pt_image_add_file(pt_insn_get_image(decoder), argv[i + 1], 0, UINT64_MAX,
					      NULL, strtoull(argv[i], NULL, 16));
		if (added < 0)
			fail(argv[i + 1], pt_errstr(pt_errcode(added)));
	}

	uint64_t limit = strtoull(argv[1], NULL, 10);
	int status = pt_insn_sync_forward(decoder);
	while (status >= 0) {
		if (status & pts_event_pending) {
			struct pt_event event;
			status = pt_insn_event(decoder, &event, sizeof(event));
		} else if (status & pts_eos) {
			return 0;
		} else if (!limit--) {
			fail("libipt", "goes on beyond the limit");
		} else {
			struct pt_insn insn = { 0 };
			status = pt_insn_next(decoder, &insn, sizeof(insn));
			/* An instruction may have run even though what follows it is in error. */
			if (insn.iclass != ptic_error)
				printf("%" PRIx64 "\n", insn.ip);
		}
	}
	if (status == -pte_eos)
		return 0;

	uint64_t offset = 0;
	pt_insn_get_offset(decoder, &offset);
	fprintf(stderr, "offset %#" PRIx64 ": %s\n", offset, pt_errstr(pt_errcode(status)));
	return 1;
}

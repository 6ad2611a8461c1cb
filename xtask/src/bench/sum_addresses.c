/* Adds up the address of every instruction, with the instruction decoder of Intel's libipt.
 * It takes the arguments of libipt/examples/sum_addresses.rs, and prints the same. */
#include <fcntl.h>
#include <intel-pt.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>

static void check(int is_ok, const char *problem)
{
	if (!is_ok) {
		fprintf(stderr, "%s\n", problem);
		exit(1);
	}
}

static struct pt_insn_decoder *open_trace(const char *path)
{
	struct stat file;
	int descriptor = open(path, O_RDONLY);
	check(descriptor >= 0 && fstat(descriptor, &file) == 0, "cannot open the trace");
	uint8_t *trace = mmap(NULL, file.st_size, PROT_READ, MAP_PRIVATE, descriptor, 0);
	check(trace != MAP_FAILED, "cannot map the trace");

	struct pt_config config = { .size = sizeof config, .begin = trace, .end = trace + file.st_size };
	struct pt_insn_decoder *decoder = pt_insn_alloc_decoder(&config);
	check(decoder != NULL, "cannot make a decoder");
	return decoder;
}

/* Through a section cache without a limit, so that libipt maps each section only once. */
static void add_sections(struct pt_image *image, const char *code, char **words, int count)
{
	struct pt_image_section_cache *cache = pt_iscache_alloc(NULL);
	check(cache != NULL && pt_iscache_set_limit(cache, UINT64_MAX) >= 0, "cannot make a cache");
	for (int first = 0; first < count; first += 3) {
		uint64_t from = strtoull(words[first], NULL, 0);
		uint64_t to = strtoull(words[first + 1], NULL, 0);
		uint64_t address = strtoull(words[first + 2], NULL, 0);
		int id = pt_iscache_add_file(cache, code, from, to - from, address);
		check(id >= 0 && pt_image_add_cached(image, cache, id, NULL) >= 0, "cannot add a section");
	}
}

int main(int argc, char **argv)
{
	check(argc >= 3 && argc % 3 == 0, "usage: sum_addresses TRACE CODE [FROM TO ADDRESS]...");
	struct pt_insn_decoder *decoder = open_trace(argv[1]);
	add_sections(pt_insn_get_image(decoder), argv[2], argv + 3, argc - 3);

	uint64_t count = 0, sum = 0;
	int status = pt_insn_sync_forward(decoder);
	while (status != -pte_eos) {
		if (status < 0) {
			fprintf(stderr, "%s\n", pt_errstr(pt_errcode(status)));
			status = pt_insn_sync_forward(decoder);
		} else if (status & pts_event_pending) {
			struct pt_event event;
			status = pt_insn_event(decoder, &event, sizeof event);
		} else {
			/* An error may come with a whole instruction, whose class is then not zero. */
			struct pt_insn instruction;
			instruction.iclass = 0;
			status = pt_insn_next(decoder, &instruction, sizeof instruction);
			if (status >= 0 || instruction.iclass != 0) {
				count += 1;
				sum += instruction.ip;
			}
		}
	}
	printf("%" PRIu64 " instructions, sum %#" PRIx64 "\n", count, sum);
	return 0;
}

/* usage: on_libipt count|sum TRACE CODE [FROM TO ADDRESS]...
 *
 * With libipt's block decoder, `count` prints what `ptxed -q --stat:insn` does. With its instruction
 * decoder, `sum` prints what libipt/examples/sum_addresses.rs does. */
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

static struct pt_config open_trace(const char *path)
{
	struct stat file;
	int descriptor = open(path, O_RDONLY);
	check(descriptor >= 0 && fstat(descriptor, &file) == 0, "cannot open the trace");
	uint8_t *trace = mmap(NULL, file.st_size, PROT_READ, MAP_PRIVATE, descriptor, 0);
	check(trace != MAP_FAILED, "cannot map the trace");

	return (struct pt_config){ sizeof(struct pt_config), trace, trace + file.st_size };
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

static void count_blocks(const struct pt_config *config, struct pt_image *image)
{
	struct pt_block_decoder *decoder = pt_blk_alloc_decoder(config);
	check(pt_blk_set_image(decoder, image) >= 0, "cannot make a decoder");
	uint64_t count = 0;
	int status = pt_blk_sync_forward(decoder);
	while (status != -pte_eos) {
		if (status < 0) {
			fprintf(stderr, "%s\n", pt_errstr(pt_errcode(status)));
			status = pt_blk_sync_forward(decoder);
		} else if (status & pts_event_pending) {
			struct pt_event event;
			status = pt_blk_event(decoder, &event, sizeof event);
		} else {
			struct pt_block block;
			block.ninsn = 0;
			status = pt_blk_next(decoder, &block, sizeof block);
			count += block.ninsn;
		}
	}
	printf("insn: %" PRIu64 ".\n", count);
}

static void sum_addresses(const struct pt_config *config, struct pt_image *image)
{
	struct pt_insn_decoder *decoder = pt_insn_alloc_decoder(config);
	check(pt_insn_set_image(decoder, image) >= 0, "cannot make a decoder");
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
}

int main(int argc, char **argv)
{
	check(argc >= 4 && argc % 3 == 1, "usage: on_libipt count|sum TRACE CODE [FROM TO ADDRESS]...");
	struct pt_config config = open_trace(argv[2]);
	struct pt_image *image = pt_image_alloc(NULL);
	add_sections(image, argv[3], argv + 4, argc - 4);
	(strcmp(argv[1], "count") == 0 ? count_blocks : sum_addresses)(&config, image);
}

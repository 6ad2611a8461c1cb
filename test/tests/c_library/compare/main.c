/* usage: compare OUR_LIBRARY THEIR_LIBRARY < EXAMPLES
 *
 * An example is a line: SEED IS_DAMAGED HAS_DEFERRED_TIPS MTC_FREQ NOM_FREQ EAX EBX TRACE COUNT [ADDRESS FILE]... */
#include "compare.h"
#include <dlfcn.h>

struct library libraries[2];
uint64_t last_ip, last_offset;

static uint64_t seed, state, compared;
static struct { const char *name; uint64_t count; } differences[64];

/* The last comparisons, to show what has led to a failure. */
enum { RECENT = 60 };
static struct { const char *what; int64_t value; } recent[RECENT];

void fail(const char *what, const char *file, int line)
{
	for (uint64_t i = compared < RECENT ? 0 : compared - RECENT; i < compared; i++)
		printf("%16" PRIx64 " %.80s\n", recent[i % RECENT].value, recent[i % RECENT].what);
	fprintf(stderr, "%s:%d: %s\n  seed %" PRIu64 ", after address %" PRIx64 ", offset %" PRIx64 "\n",
		file, line, what, seed, last_ip, last_offset);
	exit(1);
}

int64_t same(const int64_t values[2], const char *what, const char *file, int line)
{
	recent[compared % RECENT].what = what;
	recent[compared++ % RECENT].value = values[OURS];
	if (values[OURS] != values[THEIRS]) {
		EACH(fprintf(stderr, "%s: %" PRId64 " (%#" PRIx64 ")\n", side == OURS ? "ours" : "theirs",
			     values[side], values[side]))
		fail(what, file, line);
	}
	return values[OURS];
}

bool intended(bool applies, const char *name)
{
	if (!applies)
		return false;
	int index = 0;
	while (differences[index].name && strcmp(differences[index].name, name))
		index++;
	differences[index].name = name;
	differences[index].count++;
	return true;
}

uint64_t below(uint64_t bound)
{
	state = state * 6364136223846793005 + 1442695040888963407;
	uint64_t mixed = (state ^ state >> 32) * 0x9e3779b97f4a7c15;
	mixed ^= mixed >> 29;
	return bound ? mixed % bound : mixed;
}

bool one_in(uint64_t count)
{
	return below(count) == 0;
}

static uint8_t *load(const char *path, size_t *size)
{
	FILE *file = fopen(path, "rb");
	REQUIRE(file && !fseek(file, 0, SEEK_END));
	*size = ftell(file);
	rewind(file);
	/* With no byte to spare, so that valgrind sees a read beyond the end. */
	uint8_t *bytes = malloc(*size);
	REQUIRE(fread(bytes, 1, *size, file) == *size);
	fclose(file);
	return bytes;
}

static bool read_example(struct example *example)
{
	struct pt_config *config = &example->config;
	char trace[256];
	int is_damaged, has_deferred_tips;
	size_t size;
	pt_config_init(config);
	if (scanf("%" SCNu64 " %d %d %hhu %hhu %u %u %255s %d", &seed, &is_damaged, &has_deferred_tips,
		  &config->mtc_freq, &config->nom_freq, &config->cpuid_0x15_eax, &config->cpuid_0x15_ebx, trace,
		  &example->section_count) != 9)
		return false;
	example->is_damaged = is_damaged;
	example->has_deferred_tips = has_deferred_tips;
	config->begin = load(trace, &size);
	config->end = config->begin + size;
	REQUIRE(example->section_count <= MOST_SECTIONS);
	for (int i = 0; i < example->section_count; i++) {
		struct section *section = &example->sections[i];
		REQUIRE(scanf("%" SCNx64 " %255s", &section->address, section->path) == 2);
		section->bytes = load(section->path, &section->size);
	}
	return true;
}

int main(int argc, char **argv)
{
	REQUIRE(argc == 3);
	EACH({
		void *handle = dlopen(argv[1 + side], RTLD_NOW | RTLD_LOCAL);
		REQUIRE(handle);
#define LOAD(name) REQUIRE((libraries[side].name = dlsym(handle, "pt_" #name)));
		FUNCTIONS(LOAD)
	})
	REQUIRE(libraries[OURS].errstr != libraries[THEIRS].errstr);
	compare_basics();

	static struct example example;
	while (read_example(&example)) {
		state = seed;
		compare_encoder();
		compare_images();
		compare_packets(&example);
		if (!example.is_damaged)
			compare_searches(&example);
		if (!example.is_damaged || !intended(has_mode_at_fup(&example), "Packets out of place")) {
			compare_queries(&example);
			compare_flows(&example);
		}
		free(example.config.begin);
		for (int i = 0; i < example.section_count; i++)
			free(example.sections[i].bytes);
	}
	REQUIRE(feof(stdin));
	printf("%" PRIu64 " results are equal\n", compared);
	for (int i = 0; differences[i].name; i++)
		printf("%" PRIu64 " differ: %s\n", differences[i].count, differences[i].name);
}

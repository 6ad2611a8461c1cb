/* Drives our library and Debian's with the same calls, and compares the results. It is built against
 * Debian's header. Each intended difference has a name, under which it is counted. */
#include <inttypes.h>
#include <intel-pt.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>

#define DECODER_FUNCTIONS(X, p) \
	X(p##_alloc_decoder) X(p##_free_decoder) X(p##_sync_forward) X(p##_sync_backward) \
	X(p##_sync_set) X(p##_get_offset) X(p##_get_sync_offset) X(p##_get_config)
#define FLOW_FUNCTIONS(X, p) \
	DECODER_FUNCTIONS(X, p) X(p##_next) X(p##_event) X(p##_time) X(p##_core_bus_ratio) \
	X(p##_asid) X(p##_get_image) X(p##_set_image)
#define FUNCTIONS(X) \
	X(library_version) X(errstr) X(cpu_errata) X(alloc_encoder) X(free_encoder) X(enc_next) \
	X(enc_sync_set) X(enc_get_offset) X(enc_get_config) DECODER_FUNCTIONS(X, pkt) X(pkt_next) \
	DECODER_FUNCTIONS(X, qry) X(qry_cond_branch) X(qry_indirect_branch) X(qry_event) X(qry_time) \
	X(qry_core_bus_ratio) FLOW_FUNCTIONS(X, insn) FLOW_FUNCTIONS(X, blk) X(image_alloc) \
	X(image_free) X(image_name) X(image_add_file) X(image_add_cached) X(image_copy) \
	X(image_remove_by_filename) X(image_remove_by_asid) X(image_set_callback) X(iscache_alloc) \
	X(iscache_free) X(iscache_name) X(iscache_add_file) X(iscache_read) X(iscache_set_limit)

enum { OURS, THEIRS };

extern struct library {
#define MEMBER(name) __typeof__(pt_##name) *name;
	FUNCTIONS(MEMBER)
} libraries[2];

/* Runs a statement for each library, `pt`, whose index is `side`. */
#define EACH(...) \
	for (int side = OURS; side <= THEIRS; side++) { \
		const struct library *pt __attribute__((unused)) = &libraries[side]; \
		__VA_ARGS__; \
	}

/* Evaluates an expression for each library, fails unless the values are equal, and gives that. */
#define SAME(...) ({ \
	int64_t values[2]; \
	EACH(values[side] = (int64_t)(__VA_ARGS__)) \
	same(values, #__VA_ARGS__, __FILE__, __LINE__); \
})

#define REQUIRE(...) ((__VA_ARGS__) ? (void)0 : fail(#__VA_ARGS__, __FILE__, __LINE__))

int64_t same(const int64_t values[2], const char *what, const char *file, int line);
void fail(const char *what, const char *file, int line);

/* Returns `applies`, and counts the intended difference if so. docs/differences.md has each. */
bool intended(bool applies, const char *name);

/* A seeded number below `bound`, or any if that is zero. */
uint64_t below(uint64_t bound);
bool one_in(uint64_t count);

enum { MOST_SECTIONS = 64 };

/* A generated program and its trace. */
struct example {
	struct pt_config config;
	bool is_damaged, has_deferred_tips;
	int section_count;
	struct section {
		char path[256];
		uint64_t address;
		uint8_t *bytes;
		size_t size;
	} sections[MOST_SECTIONS];
};

/* For the message when something differs. */
extern uint64_t last_ip, last_offset;

/* Events are compared as soon as both libraries have given them. A sync forgets those that wait. */
void add_event(int side, const struct pt_event *event);
void compare_event_counts(bool mode_may_lead);
void forget_events(void);

/* Our decoder has given a disable since its last instruction. */
extern bool has_disabled;

/* Whether both have succeeded. Otherwise it checks that they have failed alike, or differ as intended;
 * both must be synchronised again then. `run_ours_on` decodes up to the next error, and returns that. */
bool are_in_step(int flags[2], const struct example *example, int (*run_ours_on)(void));

/* Whether a FUP follows a MODE.Exec outside a PSB+. Only since event tracing do they belong together. */
bool has_mode_at_fup(const struct example *example);

/* The offset of one of the PSBs, or zero. */
uint64_t some_psb(const struct pt_config *config);

void compare_basics(void);
void compare_encoder(void);
void compare_images(void);
void compare_packets(const struct example *example);
void compare_searches(const struct example *example);
void compare_queries(const struct example *example);
void compare_flows(const struct example *example);

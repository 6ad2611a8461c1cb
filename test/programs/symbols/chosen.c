// Functions that are chosen at load time, each by another kind of resolver.
#include "start.h"

typedef void Function(void);
static volatile int choice = 1;

static KEPT void direct_slow(void) { sink += 1; }
static KEPT void direct_fast(void) { sink += 2; }
static Function *pick_direct(void) { return choice ? direct_fast : direct_slow; }
Function direct __attribute__((ifunc("pick_direct")));

KEPT void exported_body(void) { sink += 3; }
static Function *pick_exported(void) { return choice ? exported_body : direct_slow; }
Function exported __attribute__((ifunc("pick_exported")));

static KEPT void listed_body(void) { sink += 4; }
static Function *volatile list[] = {0, listed_body};
static Function *pick_listed(void) { return list[choice]; }
Function listed __attribute__((ifunc("pick_listed")));

__attribute__((target_clones("sse4.2", "default"))) void cloned(void) { sink += 5; }

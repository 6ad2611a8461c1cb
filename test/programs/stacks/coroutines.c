/* Coroutines of five makes. Each seen_* function has one true stack. */

#include <pthread.h>
#include <setjmp.h>
#include <ucontext.h>

#define FRAME __attribute__((noipa))
#define SEEN(name) FRAME void seen_##name(void) { sink++; }
#define ROUNDS 4

static volatile int sink;
static char stacks[8][16384] __attribute__((aligned(16)));

static void **top_of(int stack) { return (void **)(stacks[stack] + sizeof stacks[stack]); }

SEEN(end)

/* A ring of three contexts that all wait at the same place. Only the return from pass tells which
 * one has run the hook. */
SEEN(ring) SEEN(red) SEEN(blue) SEEN(ring_hook) SEEN(red_hook) SEEN(blue_hook)
static ucontext_t contexts[3];

FRAME void pass(int from, void (*hook)(void))
{
	swapcontext(&contexts[from], &contexts[(from + 1) % 3]);
	hook();
	sink++;
}

FRAME void red(void) { for (;;) { pass(1, seen_red_hook); seen_red(); } }
FRAME void blue(void) { for (;;) { pass(2, seen_blue_hook); seen_blue(); } }

FRAME void ring(void)
{
	for (int i = 1; i < 3; i++) {
		getcontext(&contexts[i]);
		contexts[i].uc_stack = (stack_t){ .ss_sp = stacks[i], .ss_size = sizeof stacks[i] };
		makecontext(&contexts[i], i == 1 ? red : blue, 0);
	}
	for (int round = 0; round <= ROUNDS; round++) {
		pass(0, seen_ring_hook);
		seen_ring();
	}
}

/* Saves the registers and the stack pointer. Then transfer jumps to where another such call returns,
 * and launch calls a function on a new stack. */
void transfer(void **from, void *to);
void launch(void **from, void *stack, void (*body)(void));
#define SAVE "push %rbx; push %rbp; push %r12; push %r13; push %r14; push %r15; mov %rsp, (%rdi)\n"
__asm__(".text\n.type transfer, @function\ntransfer:" SAVE "mov %rsi, %rsp\n"
	"pop %r15; pop %r14; pop %r13; pop %r12; pop %rbp; pop %rbx; pop %rcx; jmp *%rcx\n"
	".size transfer, . - transfer\n"
	".type launch, @function\nlaunch:" SAVE "mov %rsi, %rsp; call *%rdx; ud2\n"
	".size launch, . - launch");

/* A generator that is started by a call, and resumed from another depth and then another thread. */
SEEN(producer) SEEN(consumer) SEEN(thief)
static void *consumer_sp, *producer_sp;

FRAME void emit(void) { transfer(&producer_sp, consumer_sp); seen_producer(); sink++; }
FRAME void producer(void) { for (;;) emit(); }
FRAME void next(void) { transfer(&consumer_sp, producer_sp); sink++; }
FRAME void *thief(void *nothing) { next(); seen_thief(); return nothing; }

FRAME void consumer(void)
{
	pthread_t thread;

	launch(&consumer_sp, top_of(3), producer);
	for (int round = 1; round < ROUNDS; round++) {
		next();
		seen_consumer();
	}
	pthread_create(&thread, 0, thief, 0);
	pthread_join(thread, 0);
	seen_consumer();
	sink++;
}

/* Two that take turns by setjmp and longjmp, and never return in between. */
SEEN(left) SEEN(right)
static jmp_buf left_buffer, right_buffer;

FRAME void right(void)
{
	for (;;) {
		if (!_setjmp(right_buffer))
			_longjmp(left_buffer, 1);
		seen_right();
	}
}

FRAME void left(void)
{
	void *unused, **sp = top_of(4) - 8;

	sp[6] = right;
	if (!_setjmp(left_buffer))
		transfer(&unused, sp);
	for (volatile int round = 0; round < ROUNDS; round++) {
		if (!_setjmp(left_buffer))
			_longjmp(right_buffer, 1);
		seen_left();
	}
}

/* Tasks that park by calling a scheduler on a stack of its own, which jumps into the next. */
SEEN(reader) SEEN(writer) SEEN(tasks)
static void *task_sps[3];
static int turn;

FRAME void scheduler(void)
{
	void *unused;

	transfer(&unused, task_sps[++turn % 3]);
	sink++;
}

FRAME void park(void) { launch(&task_sps[turn % 3], top_of(5), scheduler); sink++; }
FRAME void wait_for_data(void) { park(); seen_reader(); sink++; }
FRAME void reader(void) { for (;;) wait_for_data(); }
FRAME void writer(void) { for (;;) { park(); seen_writer(); } }

FRAME void tasks(void)
{
	for (int i = 1; i < 3; i++) {
		void **sp = task_sps[i] = top_of(5 + i) - 8;
		sp[6] = i == 1 ? reader : writer;
	}
	for (int round = 0; round <= ROUNDS; round++) {
		park();
		seen_tasks();
	}
}

/* A function that borrows a stack and gives it back keeps its callers. */
SEEN(borrowed) SEEN(returned)
void on_stack(void *stack, void (*body)(void));
__asm__(".text\n.type on_stack, @function\n"
	"on_stack: mov %rsp, -16(%rdi); lea -16(%rdi), %rsp; call *%rsi; pop %rsp; ret\n"
	".size on_stack, . - on_stack");

FRAME void borrow(void) { on_stack(top_of(0), seen_borrowed); seen_returned(); sink++; }

int main(void)
{
	ring();
	consumer();
	left();
	tasks();
	borrow();
	seen_end();
	return 0;
}

// Jumps to handlers in outer levels of recursions. Each seen_* function has one true stack.

#include <csetjmp>

#define FRAME extern "C" __attribute__((noipa))

static volatile int sink;

FRAME void seen_cleanup() { sink = 1; }
FRAME void seen_catch() { sink = 2; }
FRAME void seen_builtin() { sink = 3; }
FRAME void seen_setjmp() { sink = 4; }
FRAME void seen_inner_trap() { sink = 5; }
FRAME void seen_outer_trap() { sink = 6; }
FRAME void seen_dispatch() { sink = 7; }
FRAME void seen_end() { sink = 8; }

struct Cleanup {
	~Cleanup() { seen_cleanup(); }
};

// The second level catches and the third cleans up, although the fourth and fifth are further in.
FRAME void parse(int level)
{
	if (level == 5)
		throw level;
	if (level == 2) {
		for (int round = 0; round < 2; round++) {
			try {
				parse(level + 1);
			} catch (int) {
				seen_catch();
			}
		}
	} else if (level == 3) {
		Cleanup cleanup;
		parse(level + 1);
	} else {
		parse(level + 1);
	}
	sink = 0;
}

static void *builtin_buffer[5];

FRAME void bail_out() { __builtin_longjmp(builtin_buffer, 1); }

FRAME void search(int level)
{
	if (level == 5)
		bail_out();
	for (volatile int round = 0; round < (level == 2 ? 9 : 1); round = round + 1) {
		if (level == 2 && __builtin_setjmp(builtin_buffer))
			seen_builtin();
		else
			search(level + 1);
	}
}

static std::jmp_buf buffers[2];

// The third level has called setjmp at the same place, and has returned when the jump comes.
FRAME void protect(int level, bool fails)
{
	if (fails && level == 4)
		std::longjmp(buffers[0], 1);
	if (!fails && level >= 2 && setjmp(buffers[level - 2])) {
		seen_setjmp();
		return;
	}
	if (level < (fails ? 4 : 3))
		protect(level + 1, fails);
	if (level == 2)
		protect(level + 1, true);
	sink = 0;
}

// Traps in a chain on the stack. Levels 1 and 2 set one with the same handler, level 4 raises, and
// the handler of level 2 raises again.
extern "C" {
void *trap_chain;
void evaluate(long level);
}
asm(R"(
	.text
	.type evaluate, @function
evaluate:
	push %rbx
	mov %rdi, %rbx
	cmp $4, %rdi
	je .Lraise
	cmp $3, %rdi
	je .Ldeeper
	lea .Lhandler(%rip), %rax
	push %rbx
	push %rax
	push trap_chain(%rip)
	mov %rsp, trap_chain(%rip)
.Ldeeper:
	inc %rdi
	call evaluate
	ud2
.Lhandler:
	pop %rbx
	cmp $1, %rbx
	je .Lcaught
	call seen_inner_trap
.Lraise:
	mov trap_chain(%rip), %rsp
	pop trap_chain(%rip)
	pop %rax
	jmp *%rax
.Lcaught:
	call seen_outer_trap
	pop %rbx
	ret
	.size evaluate, . - evaluate
)");

// An inner level jumps to a label whose address an outer one took. That is no handler.
FRAME void interpret(int level)
{
	static void *volatile next;
	if (level == 1) {
		next = &&leaf;
		interpret(2);
		next = &&done;
	}
	goto *next;
leaf:
	seen_dispatch();
done:
	sink = 0;
}

int main()
{
	parse(1);
	search(1);
	protect(1, false);
	for (int round = 0; round < 3; round++)
		evaluate(1);
	interpret(1);
	seen_end();
}

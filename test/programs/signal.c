/* Signal handlers that are entered after a system call, at a fault, after a
 * breakpoint, from a timer in the middle of a loop, and from another handler. */

#include <signal.h>
#include <sys/mman.h>
#include <sys/time.h>
#include <stddef.h>

static volatile sig_atomic_t handled[NSIG];
static volatile char *volatile page;

static void handler(int number)
{
	if (number == SIGUSR1)
		raise(SIGUSR2);
	if (number == SIGSEGV)
		mprotect((void *)page, 1, PROT_WRITE);
	handled[number]++;
}

int main(void)
{
	static const int numbers[] = { SIGUSR1, SIGUSR2, SIGSEGV, SIGALRM, SIGTRAP };
	const size_t count = sizeof numbers / sizeof *numbers;
	/* A single step with SIGTRAP blocked would reset its handler. */
	struct sigaction action = { .sa_handler = handler, .sa_flags = SA_NODEFER };
	struct itimerval timer = { .it_value.tv_usec = 20000 };

	for (size_t i = 0; i < count; i++)
		sigaction(numbers[i], &action, NULL);

	__asm__ volatile("int3");
	raise(SIGUSR1);
	raise(SIGWINCH); /* ignored */

	page = mmap(NULL, 1, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	*page = 1;

	setitimer(ITIMER_REAL, &timer, NULL);
	while (!handled[SIGALRM])
		;

	for (size_t i = 0; i < count; i++)
		if (handled[numbers[i]] != 1)
			return 1;
	return 0;
}

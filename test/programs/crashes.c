/* Dies in the way that its argument names. The tests find lines by the comments after them. */

#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define FUNCTION __attribute__((noipa)) static
#define INLINED __attribute__((always_inline)) static inline

static int *volatile nowhere;
static void (*volatile no_function)(void);
static volatile int sink, spinning;

INLINED int peek(int *place)
{
	return *place; /* peek */
}

FUNCTION void load(void)
{
	sink = peek(nowhere); /* load */
	sink++;
}

FUNCTION void call(void)
{
	no_function(); /* call */
	sink++;
}

/* With optimisation, this call is a jump. */
FUNCTION void jump(void)
{
	no_function(); /* jump */
}

FUNCTION void smash(long with)
{
	((volatile long *)__builtin_frame_address(0))[1] = with;
} /* smash */

FUNCTION void give_up(void)
{
	abort(); /* give_up */
}

FUNCTION void odd(void);

FUNCTION void even(void)
{
	if (spinning >= 0)
		odd(); /* even */
	sink++;
}

FUNCTION void odd(void)
{
	even(); /* odd */
	sink++;
}

FUNCTION void *overflow(void *unused)
{
	even(); /* overflow */
	return unused;
}

/* No branch of this leaves a packet. */
FUNCTION void *endless(void *unused)
{
	endless(unused); /* endless */
	sink++;
	return unused;
}

FUNCTION void *spin(void *unused)
{
	for (spinning = 1; spinning;)
		sink++;
	return unused;
}

FUNCTION void *work(void *function)
{
	while (!spinning)
		;
	((void (*)(void))function)(); /* work */
	return NULL;
}

/* Runs `start` in a thread with a small stack, beside a thread that never rests. */
FUNCTION void in_thread(void *(*start)(void *), void *argument)
{
	pthread_attr_t attributes;
	pthread_t thread;

	pthread_attr_init(&attributes);
	pthread_attr_setstacksize(&attributes, 1 << 16);
	pthread_create(&thread, &attributes, spin, NULL);
	pthread_create(&thread, &attributes, start, argument);
	pthread_join(thread, NULL); /* in_thread */
	sink++;
}

/* Ends the process, or its program, while a thread that never rests is running. */
FUNCTION void take_along(int by_exec)
{
	pthread_t thread;

	pthread_create(&thread, NULL, spin, NULL);
	while (!spinning)
		;
	if (by_exec)
		execl("crashes", "crashes", "never", NULL);
}

FUNCTION void report(int signal)
{
	_exit(signal); /* report */
}

/* As Rust's runtime does, this lets the instruction fault again. */
FUNCTION void step_aside(int number)
{
	signal(number, SIG_DFL);
}

INLINED void die(const char *how)
{
	if (!strcmp(how, "report"))
		signal(SIGSEGV, report);
	if (!strcmp(how, "again"))
		signal(SIGSEGV, step_aside);
	if (!strcmp(how, "child") && fork())
		wait(NULL);
	else if (!strcmp(how, "call"))
		call(); /* die call */
	else if (!strcmp(how, "jump"))
		jump(); /* die jump */
	else if (!strncmp(how, "smash", 5))
		smash(strtol(how + 5, NULL, 16)); /* die smash */
	else if (!strcmp(how, "abort"))
		give_up(); /* die abort */
	else if (!strcmp(how, "overflow"))
		in_thread(overflow, NULL);
	else if (!strcmp(how, "endless"))
		in_thread(endless, NULL);
	else if (!strncmp(how, "thread", 6))
		in_thread(work, how[6] ? give_up : load);
	else if (!strncmp(how, "along", 5))
		take_along(how[5]);
	else if (strcmp(how, "never"))
		load(); /* die load */
}

int main(int count, char **arguments)
{
	die(arguments[count - 1]); /* main */
	return sink++ < 0;
}

/* A thread other than the main one starts the program that it is given, and so
 * takes over the main thread's id. Before that, a signal without a handler makes
 * the kernel repeat the system call in which the main thread waits. */

#include <pthread.h>
#include <signal.h>
#include <unistd.h>

static pthread_t main_thread;

static void *replace_process(void *command)
{
	char **argv = command;

	usleep(50000);
	pthread_kill(main_thread, SIGWINCH);
	usleep(50000);
	execv(argv[0], argv);
	_exit(1);
}

int main(int argc, char **argv)
{
	pthread_t thread;

	main_thread = pthread_self();
	if (argc > 1 && pthread_create(&thread, NULL, replace_process, argv + 1) == 0)
		pause();
	return 1;
}

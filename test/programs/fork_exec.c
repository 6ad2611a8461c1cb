/* Runs the program that it is given three times: after fork, after vfork, and in
 * place of itself. Both are static, so their code lies at the same addresses. */

#include <sys/wait.h>
#include <unistd.h>

static volatile int sink;

__attribute__((noipa)) static void work(int rounds)
{
	while (rounds-- > 0)
		sink += rounds;
}

static int succeeds(pid_t child)
{
	int status;

	work(2000);
	return waitpid(child, &status, 0) == child && status == 0;
}

int main(int argc, char **argv)
{
	if (argc < 2)
		return 1;

	pid_t child = fork();
	if (child == 0) {
		work(500);
		execv(argv[1], argv + 1);
		_exit(1);
	}
	if (!succeeds(child))
		return 1;

	child = vfork();
	if (child == 0) {
		execv(argv[1], argv + 1);
		_exit(1);
	}
	if (!succeeds(child))
		return 1;

	execv(argv[1], argv + 1);
	return 1;
}

/* Loads each library that it is given, calls it, and unloads it again. The next
 * library then tends to get the same address, with other code. */

#include <dlfcn.h>
#include <stddef.h>

int main(int argc, char **argv)
{
	for (int i = 1; i < argc; i++) {
		void *library = dlopen(argv[i], RTLD_LAZY);
		int (*plugin)(int) = library ? dlsym(library, "plugin") : NULL;

		if (!plugin || plugin(20) <= 0)
			return 1;
		dlclose(library);
	}
	return 0;
}

// GCC gives these functions no mangled names, or other ones than their symbols have.

volatile int sink;

namespace {
struct Up {
	int get() { return sink + 1; } /* up */
};
struct Square {
	int get() { return sink * sink; } /* square */
};
}

struct Base {
	__attribute__((noinline)) Base() { sink++; }
	__attribute__((noinline)) virtual ~Base() { sink--; }
};

__attribute__((always_inline)) static inline void add(int amount)
{
	sink = sink + amount; /* add */
}

int main()
{
	auto hot = [](int a) { sink = a * sink + 3; }; /* hot */
	auto never = [](int a) { sink = a ^ sink; }; /* never */
#pragma GCC unroll 1
	for (int i = 0; i < 100; i++) {
		hot(i);
		add(i);
	}
	sink = 1;
	if (sink == 2)
		never(2);
	sink = Up().get();
	sink = Square().get();
	add(7);
	Base base;
}

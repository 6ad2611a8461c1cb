// Throws through two frames, one of which has a destructor to run, three times.

namespace demo {

volatile int destroyed, sink;

struct Guard {
	__attribute__((noipa)) ~Guard() { destroyed = destroyed + 1; }
};

__attribute__((noipa)) void inner(int value)
{
	throw value;
}

__attribute__((noipa)) void middle(int value)
{
	Guard guard;
	inner(value);
}

__attribute__((noipa)) void outer(int value)
{
	middle(value);
	sink = 1;
}

__attribute__((noipa)) int afterwards(int caught)
{
	return caught + destroyed + sink;
}

} // namespace demo

int main()
{
	int caught = 0;

	for (int i = 1; i <= 3; i++) {
		try {
			demo::outer(i);
		} catch (int value) {
			caught += value;
		}
	}
	return demo::afterwards(caught) != 6 + 3;
}

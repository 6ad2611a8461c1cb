// The innermost of three levels faults on the first instruction of its try block.
#include <csignal>

static volatile int count, cell;

extern "C" __attribute__((noipa)) void seen_fault() { count = count + 1; }

extern "C" __attribute__((noipa)) void store(int levels, volatile int *place) {
  try {
    *place = 1;
    if (levels > 1) store(levels - 1, levels == 2 ? nullptr : place);
  } catch (int) {
    seen_fault();
  }
  count = count + 1;
}

int main() {
  struct sigaction action = {};
  action.sa_handler = [](int) { throw 1; };
  sigaction(SIGSEGV, &action, nullptr);
  store(3, &cell);
  return count != 4;
}

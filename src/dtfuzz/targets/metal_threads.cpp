// Runs the threads of a Metal kernel one at a time, as fibres where they wait for each other.

#undef _FORTIFY_SOURCE  // it forbids a jump to another stack
#include <setjmp.h>
#include <signal.h>
#include <stdlib.h>
#include <ucontext.h>

using Kernel = void (*)(void* arguments, const unsigned* in_grid, const unsigned* in_group);
enum State { ready, at_exchange, at_barrier, done };
constexpr unsigned lanes = 32, most_threads = 1024, stack_bytes = 1 << 16;
constexpr int divided = 3;  // it follows the failures in metal.h

static struct Thread {
  State state;
  unsigned in_grid[3], in_group[3];
  unsigned long offered;
  char* stack;
  ucontext_t start;
  jmp_buf place;
} threads[most_threads], *current;
static Kernel kernel;
static void* arguments;
static jmp_buf scheduler;
static sigjmp_buf failed;
static unsigned long exchanged[lanes];
static unsigned active;
static bool has_begun[most_threads];  // a fibre that has is used again

static void wait(State state) {
  current->state = state;
  if (!_setjmp(current->place)) _longjmp(scheduler, 1);
}

static void fibre() {
  for (;; wait(done)) kernel(arguments, current->in_grid, current->in_group);
}

static void resume(Thread* thread) {
  current = thread;
  if (_setjmp(scheduler)) return;
  if (has_begun[thread - threads]) _longjmp(thread->place, 1);
  has_begun[thread - threads] = true;
  if (!thread->stack) thread->stack = static_cast<char*>(malloc(stack_bytes));
  getcontext(&thread->start);
  thread->start.uc_stack = {thread->stack, 0, stack_bytes};
  makecontext(&thread->start, fibre, 0);
  setcontext(&thread->start);
}

// Until each of its lanes is done or at a barrier.
static void run_simd_group(Thread* first, unsigned count) {
  do {
    for (Thread* thread = first; thread < first + count; ++thread)
      if (thread->state == ready) resume(thread);
    active = 0;
    for (unsigned n = 0; n < lanes; ++n) {
      bool takes_part = n < count && first[n].state == at_exchange;
      exchanged[n] = takes_part ? first[n].offered : 0;
      if (takes_part) active |= 1u << n, first[n].state = ready;
    }
  } while (active);
}

static void run_group(unsigned count) {
  for (bool more = true; more;) {
    for (unsigned n = 0; n < count; n += lanes)
      run_simd_group(threads + n, count - n < lanes ? count - n : lanes);
    more = false;
    for (unsigned n = 0; n < count; ++n)
      if (threads[n].state == at_barrier) threads[n].state = ready, more = true;
  }
}

static void locate(unsigned long n, const unsigned* sizes, unsigned* position) {
  for (int axis = 0; axis < 3; n /= sizes[axis++]) position[axis] = n % sizes[axis];
}

static void run_grid(const unsigned* groups, const unsigned* group, int in_reverse) {
  unsigned long count = 1ul * groups[0] * groups[1] * groups[2];
  unsigned size = group ? group[0] * group[1] * group[2] : 0, at[3];
  for (unsigned long step = 0; step < count; ++step) {
    unsigned long turn = in_reverse ? count - 1 - step : step;
    // Odd ones upwards, then even ones downwards: a group follows some neighbours, and not all.
    locate(turn < count / 2 ? 2 * turn + 1 : 2 * (count - 1 - turn), groups, at);
    if (!group) kernel(arguments, at, at);
    for (unsigned n = 0; n < size; ++n) {
      threads[n].state = ready;
      locate(n, group, threads[n].in_group);
      for (int axis = 0; axis < 3; ++axis)
        threads[n].in_grid[axis] = at[axis] * group[axis] + threads[n].in_group[axis];
    }
    run_group(size);
  }
}

extern "C" {
[[noreturn]] void sim_fail(int why) { siglongjmp(failed, why); }

void sim_barrier() { wait(at_barrier); }

const unsigned long* sim_exchange(unsigned long bits, unsigned* lane, unsigned* taking_part) {
  current->offered = bits;
  wait(at_exchange);
  *lane = (current - threads) % lanes;
  *taking_part = active;
  return exchanged;
}

// Returns 0, or why it failed. Without a `group`, each thread is one, and may not wait.
int sim_launch(Kernel launched, void* given, const unsigned* groups, const unsigned* group,
               int in_reverse) {
  kernel = launched, arguments = given;
  struct sigaction trap = {}, before;
  trap.sa_handler = [](int) { sim_fail(divided); };
  sigaction(SIGFPE, &trap, &before);
  int why = sigsetjmp(failed, 1);
  if (!why) run_grid(groups, group, in_reverse);
  else for (bool& begun : has_begun) begun = false;
  sigaction(SIGFPE, &before, nullptr);
  return why;
}
}

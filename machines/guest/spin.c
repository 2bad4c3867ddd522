/* A kernel module that spins when its parameter `run` is written. A timer keeps interrupting it,
 * and spins too, so that samples have a frame which an interrupt stopped. */
#include <linux/jiffies.h>
#include <linux/ktime.h>
#include <linux/module.h>
#include <linux/timer.h>

static volatile long counter;
static struct timer_list timer;

/* QEMU often takes an interrupt at the target of an indirect call, which is a first byte. */
static noinline void spin_step(void)
{
    counter++;
}

/* Cold code has a section of its own. */
static noinline __cold void spin_cold(void)
{
    for (int i = 0; i < 100; i++)
        counter++;
}

static void spin_in_timer(struct timer_list *unused)
{
    for (u64 end = ktime_get_ns() + TICK_NSEC; ktime_get_ns() < end;)
        for (int i = 0; i < 100; i++)
            spin_cold();
    mod_timer(&timer, jiffies + 1);
}

static int spin_run(const char *value, const struct kernel_param *parameter)
{
    void (*volatile step)(void) = spin_step;
    timer_setup(&timer, spin_in_timer, 0);
    mod_timer(&timer, jiffies + 1);
    for (unsigned long end = jiffies + HZ / 5; time_before(jiffies, end);)
        step();
    timer_delete_sync(&timer);
    return 0;
}

module_param_call(run, spin_run, NULL, NULL, 0200);
MODULE_DESCRIPTION("Spins for a profiler");
MODULE_LICENSE("Dual MIT/GPL");

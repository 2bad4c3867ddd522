package main

// __attribute__((noinline)) static int spin_in_c(int n) { volatile int i = 0; while (i < n) i++; return i; }
// int call_c(int n) { return spin_in_c(n) + 1; }
import "C"

func init() {
	sink = int(C.call_c(10))
}

// Spins and allocates in known places. With TCMALLOC, it also asks for the profiles that only a call gives.
#include <cstdio>
#include <cstdlib>
#ifdef TCMALLOC
#include <gperftools/malloc_extension.h>

static void save(const char *path, void (MallocExtension::*get)(std::string *))
{
    std::string text;
    (MallocExtension::instance()->*get)(&text);
    FILE *file = fopen(path, "w");
    fputs(text.c_str(), file);
    fclose(file);
}
#endif

#define OWN extern "C" __attribute__((noinline))
void *volatile kept;

OWN void spin() { for (volatile long i = 0; i < 100000000;) i = i + 1; }
OWN void hoard() { for (int i = 0; i < 64; i++) kept = malloc(1 << 20); }
OWN void crumbs() { for (int i = 0; i < 20000; i++) kept = calloc(1, 128); }
OWN void arrays() { for (int i = 0; i < 1000; i++) kept = new char[8192]; }
OWN void churn() { for (int i = 0; i < 1000; i++) free(kept = malloc(1 << 17)); }

int main(int count, char **)
{
    if (count > 1)
        spin();
    hoard(), crumbs(), arrays(), churn();
#ifdef TCMALLOC
    save("growth", &MallocExtension::GetHeapGrowthStacks);
    save("sampled", &MallocExtension::GetHeapSample);
#endif
}

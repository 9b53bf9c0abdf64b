/* Real native faults, as a library for Python children and, with -DPROGRAM, as a program. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#ifdef _WIN32
#include <windows.h>
#define API __declspec(dllexport)
#else
#include <pthread.h>
#include <unistd.h>
#define API
#endif

static void segfault(void) { *(volatile int *)8 = 1; }

/* A negative depth recurses for ever. */
static int recurse(int kilobytes) {
    volatile char frame[1000];
    frame[0] = (char)kilobytes;
    return kilobytes ? recurse(kilobytes - 1) + frame[0] : 0;
}

static int depth;

static void *body(void *unused) {
    if (depth) recurse(depth); else segfault();
    return unused;
}

/* Like a compiler, this works on a thread of its own, with the default stack. */
API void recurse_on_thread(int kilobytes) {
    depth = kilobytes;
#ifdef _WIN32
    WaitForSingleObject(CreateThread(NULL, 0, (LPTHREAD_START_ROUTINE)body, NULL, 0, NULL), INFINITE);
#else
    pthread_t thread;
    pthread_create(&thread, NULL, body, NULL);
    pthread_join(thread, NULL);
#endif
}

API void segfault_on_thread(void) { recurse_on_thread(0); }

#ifdef PROGRAM
int main(int argc, char **argv) {
    puts("starting");
    fflush(stdout);
    if (!strcmp(argv[1], "segfault")) segfault();
    if (!strcmp(argv[1], "recurse")) recurse(atoi(argv[2]));
    puts("finished");
    return 0;
}
#endif

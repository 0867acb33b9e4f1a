// The one function that Python calls: it runs kernels in turn, each on as many threads as it asks for.
#include "vectors.h"

typedef void Kernel(void *job);
typedef void Parallel(Kernel *kernel, void *job, unsigned threads, unsigned flags);  // GOMP_parallel
typedef struct {
    Kernel *kernel;
    i64 threads, bytes;
} Header;  // its job follows it

void run_jobs(const char *jobs, i64 bytes, Parallel *parallel) {
    for (const char *end = jobs + bytes; jobs < end;) {
        Header header;
        __builtin_memcpy(&header, jobs, sizeof header);
        i64 job[header.bytes / 8];
        __builtin_memcpy(job, jobs + sizeof header, header.bytes);
        if (header.threads > 1) parallel(header.kernel, job, header.threads, 0);
        else header.kernel(job);
        jobs += sizeof header + header.bytes;
    }
}

// Preloaded into every process of a build, to write down how it was started.
//
// Each process writes the file $COMPILER_OPT_RECORD/ID. It holds, each ended by
// a NUL: the parent's ID, the working directory, where the standard output
// goes, the path that was executed, and the arguments. A response file may be
// gone when the build ends, so that of argument N is copied to ID.N.

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

// Not getenv, which a shell replaces with its own.
static char *variable(char **environment, const char *prefix) {
  for (; *environment; ++environment)
    if (strncmp(*environment, prefix, strlen(prefix)) == 0)
      return *environment + strlen(prefix);
  return NULL;
}

static void put(FILE *file, const char *text) {
  fwrite(text, 1, strlen(text) + 1, file);
}

static void copy(const char *from, const char *to) {
  struct stat status;
  if (stat(from, &status) != 0 || !S_ISREG(status.st_mode))
    return;
  FILE *source = fopen(from, "r");
  FILE *target = source ? fopen(to, "w") : NULL;
  char buffer[4096];
  for (size_t size; target && (size = fread(buffer, 1, sizeof buffer, source));)
    fwrite(buffer, 1, size, target);
  if (target)
    fclose(target);
  if (source)
    fclose(source);
}

static void record(int count, char **arguments, char **environment) {
  const char *folder = variable(environment, "COMPILER_OPT_RECORD=");
  char *parent = variable(environment, "COMPILER_OPT_RECORD_PARENT=");
  char id[64], path[PATH_MAX], directory[PATH_MAX], output[PATH_MAX];
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  // Of one length, and in the order of time.
  snprintf(id, sizeof id, "%012lld%09ld%010d", (long long)now.tv_sec,
           now.tv_nsec, getpid());
  if (!folder || !parent || strlen(parent) != strlen(id) ||
      !getcwd(directory, sizeof directory))
    return;
  snprintf(path, sizeof path, "%s/%s", folder, id);
  FILE *file = fopen(path, "w");
  if (!file)
    return;
  put(file, parent);
  put(file, directory);
  ssize_t length = readlink("/proc/self/fd/1", output, sizeof output - 1);
  output[length > 0 ? length : 0] = 0;
  put(file, output);
  put(file, (const char *)getauxval(AT_EXECFN));
  for (int at = 0; at < count; ++at) {
    put(file, arguments[at]);
    if (arguments[at][0] == '@') {
      snprintf(path, sizeof path, "%s/%s.%d", folder, id, at);
      copy(arguments[at] + 1, path);
    }
  }
  fclose(file);
  strcpy(parent, id); // for this process's children
}

__attribute__((constructor)) static void start(int count, char **arguments,
                                               char **environment) {
  int error = errno;
  record(count, arguments, environment);
  errno = error;
}

// Preloaded into clang, this stops it before `main`, and forks a copy for each
// compile. The copies are spared the loading of LLVM's libraries. warm.py is
// the other end.
//
// A request on standard input is a 32-bit length, and then words that each end
// with NUL: a folder, NAME=VALUE for each variable, an empty word, and the
// arguments. The answer on standard output is one byte, zero for success. One
// such byte also says that the server is ready.
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <dlfcn.h>
#include <fcntl.h>
#include <sys/wait.h>
#include <unistd.h>
#include <vector>

namespace {

using Main = int (*)(int, char **, char **);
constexpr const char *Marker = "COMPILER_OPT_FORK_SERVER";
Main OwnMain;

bool receive(void *Buffer, size_t Size) {
  char *Next = static_cast<char *>(Buffer);
  for (ssize_t Got; Size; Next += Got, Size -= Got)
    if ((Got = read(STDIN_FILENO, Next, Size)) <= 0)
      return false;
  return true;
}

int compile(std::vector<char *> Arguments, std::vector<char> &Request) {
  char *Word = Request.data(), *End = Word + Request.size();
  auto Take = [&] {
    char *Taken = Word;
    Word += std::strlen(Word) + 1;
    return Taken;
  };
  const int Null = open("/dev/null", O_RDWR | O_CLOEXEC);
  if (chdir(Take()) || dup2(Null, STDIN_FILENO) < 0 ||
      dup2(Null, STDOUT_FILENO) < 0)
    return EXIT_FAILURE;
  for (char *Variable = Take(); *Variable; Variable = Take())
    putenv(Variable);
  while (Word < End)
    Arguments.push_back(Take());
  Arguments.push_back(nullptr);
  return OwnMain(Arguments.size() - 1, Arguments.data(), environ);
}

int serve(int Count, char **Arguments, char **) {
  unsetenv(Marker);
  std::vector<char> Request;
  uint32_t Size;
  for (char Failed = 0;
       write(STDOUT_FILENO, &Failed, 1) == 1 && receive(&Size, sizeof(Size));) {
    Request.resize(Size);
    if (!receive(Request.data(), Size))
      break;
    const pid_t Child = fork();
    if (!Child)
      std::exit(compile({Arguments, Arguments + Count}, Request));
    int Status;
    Failed = Child < 0 || waitpid(Child, &Status, 0) < 0 || Status;
  }
  _exit(EXIT_SUCCESS);
}

} // namespace

extern "C" __attribute__((visibility("default"))) int
__libc_start_main(Main Given, int Count, char **Arguments, void *Init,
                  void *Fini, void *LoaderFini, void *StackEnd) {
  auto *Next = reinterpret_cast<decltype(__libc_start_main) *>(
      dlsym(RTLD_NEXT, "__libc_start_main"));
  OwnMain = Given;
  return Next(std::getenv(Marker) ? serve : Given, Count, Arguments, Init, Fini,
              LoaderFini, StackEnd);
}

#include "compiler.h"

#include <cerrno>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include <fcntl.h>
#include <ftw.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

namespace compiler_opt {
namespace {

sigset_t Watched, CallersMask;
void (*CallersChildHandler)(int);

int checked(int Result, const std::string &What) {
  if (Result < 0)
    fail("cannot " + What + ": " + std::strerror(errno));
  return Result;
}

/// A new private folder. Its name goes into the compiler's command, which
/// caches hash and objects may record. So it is the same whenever the command
/// and the policy are, and differs when the policy does.
std::string makeFolder(const Words &Line, std::string_view Identity) {
  uint64_t Hash = 0xcbf29ce484222325; // FNV-1a
  const auto Add = [&](std::string_view Bytes) {
    for (unsigned char Byte : Bytes)
      Hash = (Hash ^ Byte) * 0x100000001b3;
  };
  Add(Identity);
  std::for_each(Line.begin(), Line.end(), Add);
  const char *Chosen = std::getenv("TMPDIR");
  for (const char *Parent :
       {Chosen && *Chosen == '/' ? Chosen : "/tmp", "/tmp"})
    for (unsigned Taken = 0;; ++Taken) {
      const std::string Folder = std::string(Parent) + "/compiler-opt-" +
                                 std::to_string(Hash) + "-" +
                                 std::to_string(Taken);
      if (mkdir(Folder.c_str(), 0700) == 0)
        return Folder;
      if (errno != EEXIST)
        break;
    }
  fail(std::string("cannot make a folder in /tmp: ") + std::strerror(errno) +
       "\n  Fix: set TMPDIR to a folder that you can write to");
}

int openFifo(const std::string &Path, int Flags) {
  if (mkfifo(Path.c_str(), 0600) < 0 && errno != EEXIST)
    checked(-1, "make " + Path);
  return checked(open(Path.c_str(), Flags | O_CLOEXEC), "open " + Path);
}

/// Answers until nobody holds the other end of `Questions`.
void answer(Conversation &Talk, int Questions, int Answers) {
  char Buffer[1 << 16];
  for (ssize_t Count; (Count = read(Questions, Buffer, sizeof Buffer)) > 0;) {
    const std::string Answer = Talk.hear({Buffer, size_t(Count)});
    // If the pipe is full, the compiler has answers enough.
    if (!Answer.empty() && write(Answers, Answer.data(), Answer.size()) < 0)
      continue;
  }
}

} // namespace

void become(const Words &Line) {
  std::vector<char *> Arguments;
  for (const std::string &Word : Line)
    Arguments.push_back(const_cast<char *>(Word.c_str()));
  Arguments.push_back(nullptr);
  execvp(Arguments[0], Arguments.data());
  const int Cause = errno;
  std::fprintf(stderr, "error: compiler-opt launcher: cannot run %s: %s\n",
               Arguments[0], std::strerror(Cause));
  _exit(Cause == ENOENT ? 127 : 126); // as a shell does
}

void endAs(int Status) {
  if (WIFEXITED(Status))
    _exit(WEXITSTATUS(Status));
  const rlimit NoCore{0, 0}; // ours would replace the compiler's
  setrlimit(RLIMIT_CORE, &NoCore);
  sigset_t Fatal;
  sigemptyset(&Fatal);
  sigaddset(&Fatal, WTERMSIG(Status));
  signal(WTERMSIG(Status), SIG_DFL);
  sigprocmask(SIG_UNBLOCK, &Fatal, nullptr);
  raise(WTERMSIG(Status));
  _exit(128 + WTERMSIG(Status));
}

Scratch::Scratch(const Command &Cmd, std::string_view Identity)
    : Path(makeFolder(Cmd.Given, Identity)) {
  int Ends[2];
  checked(pipe2(Ends, O_CLOEXEC), "make a pipe");
  Lifeline = Ends[1];
  Cleaner = checked(fork(), "start a process");
  if (!Cleaner) {
    close(Lifeline);
    for (char Byte; read(Ends[0], &Byte, 1) > 0;)
      continue;
    const auto Remove = [](const char *File, const struct stat *, int, FTW *) {
      return std::remove(File), 0;
    };
    _exit(nftw(Path.c_str(), Remove, 8, FTW_DEPTH | FTW_PHYS));
  }
  close(Ends[0]);
}

Scratch::~Scratch() {
  close(Lifeline);
  waitpid(Cleaner, nullptr, 0);
}

Compiler::Compiler(std::string_view Identity) : Identity(Identity) {
  sigemptyset(&Watched);
  for (int Signal : {SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1,
                     SIGUSR2, SIGALRM, SIGPIPE})
    sigaddset(&Watched, Signal);
  sigprocmask(SIG_BLOCK, &Watched, &CallersMask);
  CallersChildHandler = signal(SIGCHLD, SIG_DFL);
}

int Compiler::start(const Command &Cmd, const Words &Options) const {
  const pid_t Parent = getpid();
  if (const pid_t Child = checked(fork(), "start the compiler"))
    return Child;
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (getppid() != Parent)
    _exit(1);
  if (Cmd.Sources.size() > 1) {
    // The channel serves one module at a time, and `zig cc` compiles as many
    // at once as it has processors.
    cpu_set_t One;
    CPU_ZERO(&One);
    CPU_SET(sched_getcpu(), &One);
    sched_setaffinity(0, sizeof One, &One);
  }
  if (Quiet) {
    const int Null = open("/dev/null", O_WRONLY | O_CLOEXEC);
    dup2(Null, STDOUT_FILENO);
    dup2(Null, STDERR_FILENO);
  }
  signal(SIGCHLD, CallersChildHandler);
  sigprocmask(SIG_SETMASK, &CallersMask, nullptr);
  become(Cmd.with(Options));
}

int Compiler::waitFor(int Child, int Server) {
  for (;;) {
    int Status;
    if (waitpid(Child, &Status, WNOHANG) == Child)
      return Status;
    siginfo_t Info{};
    if (Server && !waitid(P_PID, Server, &Info, WEXITED | WNOHANG | WNOWAIT) &&
        Info.si_pid)
      kill(Child, SIGKILL); // it would wait for an answer for ever
    if (sigwaitinfo(&Watched, &Info) <= 0 || Info.si_signo == SIGCHLD)
      continue;
    Signalled = true;
    // What the terminal sends has reached the whole process group already.
    if (Info.si_code != SI_KERNEL || Info.si_signo == SIGALRM)
      kill(Child, Info.si_signo);
  }
}

int Compiler::run(const Command &Cmd) { return waitFor(start(Cmd, {}), 0); }

int Compiler::steer(const Command &Cmd, Words Options, Conversation Talk) {
  const std::string Folder = makeFolder(Cmd.Given, Identity);
  const std::string Base = Folder + "/channel";
  const auto Remove = [&] {
    unlink((Base + ".in").c_str());
    unlink((Base + ".out").c_str());
    rmdir(Folder.c_str());
  };
  // Every end is open before the compiler starts, so no open can block.
  const int Answers = openFifo(Base + ".in", O_RDWR | O_NONBLOCK);
  const int Questions = openFifo(Base + ".out", O_RDONLY | O_NONBLOCK);
  const int Lifeline = openFifo(Base + ".out", O_WRONLY);
  fcntl(Questions, F_SETFL, 0);

  // Clang spins for ever on a channel that nobody answers. So the answers come
  // from a process of their own, which outlives a killed launcher for as long
  // as a compiler behind some wrapper still has the channel open.
  const pid_t Server = checked(fork(), "start a process");
  if (!Server) {
    close(Lifeline);
    answer(Talk, Questions, Answers);
    Remove();
    answer(Talk, Questions, Answers); // one that opened it at the last moment
    if (!Talk.Error.empty())
      fail(Talk.Error);
    _exit(0);
  }
  close(Answers);
  close(Questions);

  Options.push_back("-enable-ml-inliner=release");
  Options.push_back("-inliner-interactive-channel-base=" + Base);
  const int Status = waitFor(start(Cmd, Options), Server);
  close(Lifeline);
  int Served = 0;
  if (Status == 0) {
    waitpid(Server, &Served, 0);
  } else {
    waitpid(Server, &Served, WNOHANG);
    Remove();
  }
  if (!Served)
    return Status;
  // The object is not the policy's, and `make` must not take it for finished.
  struct stat Written;
  if (!lstat(Cmd.Output.c_str(), &Written) && S_ISREG(Written.st_mode))
    unlink(Cmd.Output.c_str());
  if (WIFSIGNALED(Served))
    fail("the process that answers the compiler was killed");
  endAs(Served);
}

} // namespace compiler_opt

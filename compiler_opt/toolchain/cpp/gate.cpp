#include "gate.h"
#include "log.h"

#include "llvm/ADT/StringSet.h"
#include "llvm/Config/llvm-config.h"
#include "llvm/IR/OptBisect.h"
#include "llvm/Pass.h"
#include "llvm/PassInfo.h"

using namespace llvm;

namespace compiler_opt {

Course::Course(const Knobs &Chosen, Stage In, Phase Now) {
  for (const Knob *K : Chosen)
    if (K->In == In && K->Does == Action::Skip)
      Skips.push_back(K);
    else if (K->In == In && K->Does == Action::Set && Now != Phase::ThinLink)
      Options.push_back(K);
}

bool Course::shouldRun(StringRef Pass) {
  switchOptions(Options);
  const unsigned Instance = ++Runs[Pass];
  return none_of(Skips, [&](const Knob *K) {
    return K->Name == Pass && (!K->Instance || K->Instance == Instance);
  });
}

namespace {

/// Before LLVM 21 a gate is told a pass's title, not its name.
struct PassNames final : PassRegistrationListener {
  PassNames() { enumeratePasses(); }
  void passEnumerate(const PassInfo *Pass) override {
    ByTitle[Pass->getPassName()] = Pass->getPassArgument();
  }
  std::string of(StringRef Given) const {
    const StringRef Name = ByTitle.lookup(Given);
    return (Name.empty() ? Given : Name).lower(); // which differs by version
  }
  StringMap<StringRef> ByTitle;
};

class Gate final : public OptPassGate {
public:
  Gate(const Module &M, StringMap<Course> Courses, const std::string &Source)
      : M(M), Courses(std::move(Courses)), Source(Source) {}

  bool isEnabled() const override { return true; }

#if LLVM_VERSION_MAJOR >= 21
  bool shouldRunPass(StringRef Title, StringRef Unit) const override {
#else
  bool shouldRunPass(StringRef Title, StringRef Unit) override {
#endif
    if (!Names) // by now the target has registered its passes
      Names.emplace();
    const std::string Pass = Names->of(Title);
    const auto Found = Courses.find(functionOf(Pass, Unit));
    if (Found == Courses.end()) {
      switchOptions({});
      return true;
    }
    const bool Runs = Found->second.shouldRun(Pass);
    if (model().Passes.Survey) {
      const unsigned Instance = Pass == LoopPass ? 1 : Found->second.Runs[Pass];
      const std::string Line =
          "machine\t" + Pass + "#" + std::to_string(Instance) + "\n";
      if (Logged.insert(Line).second)
        logSurvey(Source, Line);
    }
    return Runs;
  }

private:
  /// The one loop pass that can be skipped, and a pass that follows it.
  static constexpr StringLiteral LoopPass = "loop-reduce",
                                 AfterLoops = "consthoist";

  /// A loop's description does not name its function. But functions take their
  /// turns in order, so it is the first that has not yet got past the loops.
  StringRef functionOf(StringRef Pass, StringRef Unit) const {
    if (Unit.consume_front("function (") && Unit.consume_back(")")) {
      if (Pass == AfterLoops)
        PastLoops = M.getFunction(Unit);
      return Unit;
    }
    const auto Next = std::find_if(
        PastLoops ? std::next(PastLoops->getIterator()) : M.begin(), M.end(),
        [](const Function &F) { return !F.isDeclaration(); });
    return Pass == LoopPass && Next != M.end() ? Next->getName() : "";
  }

  const Module &M;
  mutable StringMap<Course> Courses;
  mutable const Function *PastLoops = nullptr;
  mutable std::optional<PassNames> Names;
  mutable StringSet<> Logged;
  const std::string Source;
};

} // namespace

void installGate(Module &M, StringMap<Course> Courses,
                 const std::string &Source) {
  // It must outlive the IR pipeline. A thread works on one module at a time.
  static thread_local std::optional<Gate> Installed;
  LLVMContext &Context = M.getContext();
  if (!Context.getOptPassGate().isEnabled()) // by -opt-bisect-limit
    Context.setOptPassGate(Installed.emplace(M, std::move(Courses), Source));
}

} // namespace compiler_opt

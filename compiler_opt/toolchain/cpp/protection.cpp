#include "protection.h"
#include "doubtful.h"
#include "hazards.h"

using namespace llvm;

namespace compiler_opt {

/// If the plain build drops `Doomed`, then how it does so matters in all that
/// refer to it, and so on up to the functions that it keeps.
static void addUsers(const Constant &Doomed, const PlainBuild &Plain,
                     SmallPtrSetImpl<const Constant *> &Seen, StringSet<> &To) {
  for (SmallVector<const Constant *> Next{&Doomed}; !Next.empty();) {
    const Constant *C = Next.pop_back_val();
    if ((isa<GlobalValue>(C) && Plain.Survivors.contains(C->getName())) ||
        !Seen.insert(C).second)
      continue;
    for (const User *U : C->users())
      if (const auto *I = dyn_cast<Instruction>(U)) {
        To.insert(I->getFunction()->getName());
        Next.push_back(I->getFunction());
      } else if (const auto *Holder = dyn_cast<Constant>(U)) {
        Next.push_back(Holder);
      }
  }
}

Protection::Protection(const Module &M, bool SkipsPasses,
                       function_ref<PlainBuild()> Replay) {
  for (const Function &F : M)
    if (const uint8_t Found = hazardsIn(F))
      Hazards[F.getName()] = Found;
  const SmallVector<const GlobalValue *> Doubtful = doubtfulDeclarations(M);
  if (Hazards.empty() && Doubtful.empty() && !SkipsPasses)
    return;
  PlainBuild Plain = Replay();

  SmallPtrSet<const Constant *, 16> Seen;
  for (const Function &F : M) {
    const uint8_t Found = Hazards.lookup(F.getName());
    if (!Found)
      continue;
    Covered.insert(F.getName());
    coverCallers(F, callersSeenBy(F));
    if (Found & Check)
      addUsers(F, Plain, Seen, Covered);
  }
  for (const GlobalValue *G : Doubtful) {
    addUsers(*G, Plain, Seen, Covered);
    for (const User *U : G->users())
      if (const auto *I = dyn_cast<Instruction>(U);
          I && !Plain.Survivors.contains(G->getName()))
        Hazards[I->getFunction()->getName()] |= Undefined;
  }
  coverInlining(Plain);
  if (SkipsPasses)
    findDropping(M, Plain);
  Decisions = std::move(Plain.Calls);
}

void Protection::coverCallers(const Function &F, unsigned Levels) {
  SetVector<const Function *> Reached;
  Reached.insert(&F);
  for (size_t Done = 0; Levels && Done < Reached.size(); --Levels)
    for (const size_t End = Reached.size(); Done < End; ++Done)
      for (const User *U : Reached[Done]->users())
        if (const auto *Call = dyn_cast<CallBase>(U))
          Reached.insert(Call->getCaller());
  for (const Function *Caller : drop_begin(Reached)) {
    Covered.insert(Caller->getName());
    Watched.insert(Caller->getName());
  }
}

void Protection::findDropping(const Module &M, const PlainBuild &Plain) {
  SmallPtrSet<const Constant *, 16> Seen;
  for (const GlobalValue &G : M.global_values())
    if (mayBeUndefined(G))
      addUsers(G, Plain, Seen, Dropping);
  // What a function learns from a callee counts too, inlined or not.
  SmallVector<StringRef> Next(Dropping.keys());
  while (!Next.empty())
    if (const auto Made = Plain.Calls.find(Next.pop_back_val());
        Made != Plain.Calls.end())
      for (const auto &[Callee, Edge] : Made->second)
        if (Dropping.insert(Callee).second && is_contained(Edge.Inlined, true))
          Next.push_back(Callee);
}

void Protection::coverInlining(const PlainBuild &Plain) {
  auto IsInlined = [](const PlainBuild::Edge &E) {
    return is_contained(E.Inlined, true);
  };
  for (bool Grew = true; std::exchange(Grew, false);)
    for (const auto &[Caller, Edges] : Plain.Calls)
      for (const auto &[Callee, Edge] : Edges) {
        // What a callee watches moves with the call, or with the callee itself.
        if (Edge.CopiedHazard)
          Grew |= Covered.insert(Caller).second;
        if (IsInlined(Edge) && Watched.contains(Callee))
          Grew |= Watched.insert(Caller).second | Covered.insert(Caller).second;
        if (IsInlined(Edge) && Covered.contains(Caller))
          Grew |= Covered.insert(Callee).second;
      }
}

bool Protection::needsPlainCode(const Function &F) const {
  return Watched.contains(F.getName()) || hazardsIn(F);
}

bool Protection::pins(const CallBase &Call) const {
  const Function &Callee = *Call.getCalledFunction();
  return covers(Callee) &&
         (Watched.contains(Callee.getName()) || hazardsIn(Callee));
}

std::optional<bool> Protection::decide(const CallBase &Call) {
  if (Call.hasFnAttr(Attribute::AlwaysInline))
    return std::nullopt;
  if (!covers(*Call.getCaller()))
    return pins(Call) ? std::optional(false) : std::nullopt;
  SmallVector<bool, 2> &Left = Decisions[Call.getCaller()->getName()]
                                        [Call.getCalledFunction()->getName()]
                                            .Inlined;
  if (Left.empty())
    return false;
  const bool Inline = Left.front();
  if (Left.size() > 1) // the last one also stands for any further call
    Left.erase(Left.begin());
  return Inline;
}

} // namespace compiler_opt

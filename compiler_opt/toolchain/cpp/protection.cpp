#include "protection.h"
#include "doubtful.h"
#include "hazards.h"

using namespace llvm;

namespace compiler_opt {

Protection::Protection(const Module &M, function_ref<PlainBuild()> Replay) {
  for (const Function &F : M)
    if (const uint8_t Found = hazardsIn(F))
      Hazards[F.getName()] = Found;
  const SmallVector<const GlobalValue *> Doubtful = doubtfulDeclarations(M);
  if (Hazards.empty() && Doubtful.empty())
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
      coverUsers(F, Plain, Seen);
  }
  for (const GlobalValue *G : Doubtful) {
    coverUsers(*G, Plain, Seen);
    for (const User *U : G->users())
      if (const auto *I = dyn_cast<Instruction>(U);
          I && !Plain.Survivors.contains(G->getName()))
        Hazards[I->getFunction()->getName()] |= Undefined;
  }
  coverInlining(Plain);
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

/// If the plain build drops `Doomed`, then how it does so matters in all that
/// refer to it, and so on up to the functions that it keeps.
void Protection::coverUsers(const Constant &Doomed, const PlainBuild &Plain,
                            SmallPtrSetImpl<const Constant *> &Seen) {
  for (SmallVector<const Constant *> Next{&Doomed}; !Next.empty();) {
    const Constant *C = Next.pop_back_val();
    if ((isa<GlobalValue>(C) && Plain.Survivors.contains(C->getName())) ||
        !Seen.insert(C).second)
      continue;
    for (const User *U : C->users())
      if (const auto *I = dyn_cast<Instruction>(U)) {
        Covered.insert(I->getFunction()->getName());
        Next.push_back(I->getFunction());
      } else if (const auto *Holder = dyn_cast<Constant>(U)) {
        Next.push_back(Holder);
      }
  }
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

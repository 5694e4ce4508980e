#include "survey.h"

#include <unordered_map>

using namespace llvm;

namespace compiler_opt {
namespace {

/// An inline function or a template's instance: other modules may have it too.
bool mayBeShared(const Function &F) {
  return F.isWeakForLinker() || F.hasAvailableExternallyLinkage();
}

/// For each record, by index: the records that it calls, once for each call.
using Callees = std::vector<SmallVector<uint32_t, 4>>;

void countFoldedCalls(ArrayRef<Record *> Records, const Callees &Calls) {
  std::unordered_map<uint64_t, unsigned> CallsToShape;
  std::unordered_map<uint64_t, Record *> Stands; // for all of its shape
  for (Record *R : Records)
    if (Stands.try_emplace(R->Shape, R).second)
      for (uint32_t Callee : Calls[R->Index])
        ++CallsToShape[Records[Callee]->Shape];
  for (Record *R : Records)
    R->Surveyed.FoldedCalls = CallsToShape[R->Shape];
}

/// `Reached` starts as the functions that no other module can have.
void measureDepths(std::vector<Record *> Reached, ArrayRef<Record *> Records,
                   const Callees &Calls) {
  for (Record *Own : Reached) {
    Own->Surveyed.Depth = 0;
    for (uint32_t Callee : Calls[Own->Index])
      ++Records[Callee]->Surveyed.OwnCalls;
  }
  for (size_t Next = 0; Next < Reached.size(); ++Next) {
    const Record &Caller = *Reached[Next];
    for (uint32_t Index : Calls[Caller.Index])
      if (Survey &Callee = Records[Index]->Surveyed; Callee.Depth < 0) {
        Callee.Depth = Caller.Surveyed.Depth + 1;
        Reached.push_back(Records[Index]);
      }
  }
}

/// A template that is made for a class which this file implements has few users
/// elsewhere. One made for a class that it only imports has many.
void findHomes(const Module &M, Functions &Known) {
  struct Members {
    float Defined = 0, All = 0;
  };
  std::unordered_map<uint32_t, Members> OfScope;
  for (const Function &F : M)
    if (!mayBeShared(F) && !isStandardLibrary(F.getName()))
      for (uint32_t Scope : scanName(F.getName()).Scopes) {
        OfScope[Scope].Defined += !F.isDeclaration();
        ++OfScope[Scope].All;
      }
  for (const Function &F : M) {
    if (F.isDeclaration())
      continue;
    Record &R = Known[F];
    Survey &Found = R.Surveyed;
    for (uint32_t Name : R.nameParts().Mentioned)
      if (auto Scope = OfScope.find(Name); Scope != OfScope.end()) {
        const float Share = Scope->second.Defined / Scope->second.All;
        Found.LeastHome =
            Found.KnownScopes++ ? std::min(Found.LeastHome, Share) : Share;
        Found.MostHome = std::max(Found.MostHome, Share);
      }
  }
}

} // namespace

void survey(const Module &M, Functions &Known) {
  std::vector<Record *> Records(Known.InOrder.size()), Own;
  for (const Function &F : M)
    if (!F.isDeclaration()) {
      Record &R = Known[F];
      Records[R.Index] = &R;
      if (!mayBeShared(F))
        Own.push_back(&R);
    }
  Callees Calls(Records.size());
  for (auto [Caller, Callee] : Known.FirstCalls)
    Calls[Caller].push_back(Callee);
  countFoldedCalls(Records, Calls);
  measureDepths(std::move(Own), Records, Calls);
  findHomes(M, Known);
}

} // namespace compiler_opt

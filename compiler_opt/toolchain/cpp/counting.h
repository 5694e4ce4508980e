// LLVM's ML advisor, with counts that stay cheap in a very large caller.
#ifndef COMPILER_OPT_COUNTING_H
#define COMPILER_OPT_COUNTING_H

#include "uses.h"

#include "llvm/Analysis/MLInlineAdvisor.h"
#include "llvm/IR/Module.h"

namespace compiler_opt {

/// After each inlining LLVM finds the caller's dominators and loops anew, only
/// to count its blocks, which is quadratic in a caller with many calls. This
/// gets the same counts from the blocks that changed.
class CountingAdvisor : public llvm::MLInlineAdvisor {
public:
  using MLInlineAdvisor::MLInlineAdvisor;

  void onPassEntry(llvm::LazyCallGraph::SCC *SCC) override;

protected:
  /// Advice whose outcome reaches the counts.
  class CountedAdvice : public llvm::MLInlineAdvice {
  public:
    CountedAdvice(CountingAdvisor &Owner, llvm::CallBase &CB, bool Inline);
    void recordInliningImpl() override { inlined(false); }
    void recordInliningWithCalleeDeletedImpl() override { inlined(true); }

  protected:
    virtual void inlined(bool CalleeDeleted);

  private:
    CountingAdvisor &Counts;
    // In a large caller: the blocks that inlining may rewrite, and those that
    // followed the call's.
    llvm::SmallVector<const llvm::BasicBlock *, 4> Touched, Following;
  };

  std::unique_ptr<llvm::InlineAdvice>
  getAdviceImpl(llvm::CallBase &CB) override;
  std::unique_ptr<llvm::InlineAdvice> getMandatoryAdvice(llvm::CallBase &CB,
                                                         bool Inline) override;
  std::unique_ptr<llvm::MLInlineAdvice>
  getMandatoryAdviceImpl(llvm::CallBase &CB) override;

  UseCounts FunctionUses;

private:
  /// The four of LLVM's function properties that its features draw on.
  struct BlockCounts {
    int64_t Blocks = 0, Branches = 0, Instructions = 0, Calls = 0;
  };

  bool isLarge(const llvm::Function &Caller);
  bool isLive(llvm::CallBase &CB);
  void count(const llvm::BasicBlock &Block);
  void add(const BlockCounts &More, int Sign);
  void findReached();
  void update(const llvm::BasicBlock &From,
              llvm::ArrayRef<const llvm::BasicBlock *> Touched,
              llvm::ArrayRef<const llvm::BasicBlock *> Following);
  void publish(const llvm::MLInlineAdvice &Done, bool CalleeDeleted);

  const llvm::Function *Large = nullptr; // the caller that these describe
  llvm::DenseMap<const llvm::BasicBlock *, BlockCounts> Reached;
  BlockCounts Total;
  std::unique_ptr<llvm::Module> Scratch; // holds the stand-in of `publish`
};

} // namespace compiler_opt
#endif

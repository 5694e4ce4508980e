"""The allow-list: all that a policy may change in LLVM's pipeline, with the reason for each.

Every pass here is an optimisation that LLVM itself leaves out at some level or for `optnone`, so
the code is right without it. Left off are the passes that lower, legalise or harden, those that
make tail calls (`tailcallelim`), and those that shrink frames (`stack-coloring`,
`stack-slot-coloring`). Only a default pass is run again, and no option switches on code that LLVM
ships switched off as experimental.
"""

from __future__ import annotations

# IR passes that may be skipped. By name: the class that LLVM reports, and how the pass adds bytes.
IR_PASSES = {
    "aggressive-instcombine": ("AggressiveInstCombinePass", "its idioms may lack an instruction"),
    "bdce": ("BDCEPass", "it changes constants to ones that encode worse"),
    "callsite-splitting": ("CallSiteSplittingPass", "it copies calls"),
    "constraint-elimination": ("ConstraintEliminationPass", "it sets shared comparisons apart"),
    "correlated-propagation": ("CorrelatedValuePropagationPass", "it puts constants in phis"),
    "div-rem-pairs": ("DivRemPairsPass", "it expands a remainder"),
    "dse": ("DSEPass", "it splits and merges stores"),
    "early-cse": ("EarlyCSEPass", "a value that is kept needs a register"),
    "gvn": ("GVNPass", "it keeps values alive, and copies them into predecessors"),
    "indvars": ("IndVarSimplifyPass", "it widens counters and computes their last values"),
    "instcombine": ("InstCombinePass", "its canonical forms are not the target's shortest"),
    "instsimplify": ("InstSimplifyPass", "it lengthens the lives of values"),
    "jump-threading": ("JumpThreadingPass", "it copies blocks"),
    "licm": ("LICMPass", "what it hoists is spilled"),
    "loop-idiom": ("LoopIdiomRecognizePass", "a call may be longer than its loop"),
    "loop-instsimplify": ("LoopInstSimplifyPass", "it lengthens the lives of values"),
    "loop-rotate": ("LoopRotatePass", "it copies a loop's test"),
    "loop-simplifycfg": ("LoopSimplifyCFGPass", "it adds blocks around loops"),
    "loop-unroll": ("LoopUnrollPass", "it copies a loop's body"),
    "loop-unroll-full": ("LoopFullUnrollPass", "it copies a loop's body"),
    "loop-vectorize": ("LoopVectorizePass", "vector code needs setting up"),
    "memcpyopt": ("MemCpyOptPass", "a call may be longer than the stores"),
    "mldst-motion": ("MergedLoadStoreMotionPass", "it adds phis"),
    "reassociate": ("ReassociatePass", "it hides common terms"),
    "sccp": ("SCCPPass", "a constant may cost more than a register"),
    "simple-loop-unswitch": ("SimpleLoopUnswitchPass", "it copies tests"),
    "simplifycfg": ("SimplifyCFGPass", "its selects and tables may be longer than branches"),
    "slp-vectorizer": ("SLPVectorizerPass", "vector code needs setting up"),
    "sroa": ("SROAPass", "the parts of a variable are copied one by one"),
    "vector-combine": ("VectorCombinePass", "it counts time, not bytes"),
}

# The code generator's passes that may be skipped. By name: how the pass adds bytes.
MACHINE_PASSES = {
    "block-placement": "it lays blocks out for speed",
    "branch-folder": "the tails that it merges may need long branches",
    "codegenprepare": "it copies addresses and comparisons to their users",
    "consthoist": "a hoisted constant needs a register",
    "early-ifcvt": "it computes both sides of a branch",
    "early-machinelicm": "what it hoists is spilled",
    "early-tailduplication": "it copies blocks",
    "if-converter": "it copies and predicates blocks",
    "loop-reduce": "it adds counters to loops",
    "machine-combiner": "it counts latency",
    "machine-cp": "it may name a register that encodes worse",
    "machine-cse": "a value that is kept needs a register",
    "machine-latecleanup": "it sets equal tails apart",
    "machine-scheduler": "it orders instructions for speed",
    "machine-sink": "it splits edges",
    "machinelicm": "it sets equal tails apart",
    "mergeicmps": "a call may be longer than the comparisons",
    "peephole-opt": "it lengthens the lives of values",
    "post-ra-sched": "it orders equal sequences differently",
    "postmisched": "it orders equal sequences differently",
    "postra-machine-sink": "it sets equal tails apart",
    "shrink-wrap": "it keeps a return apart from its pop",
    "simplifycfg": "its selects and tables may be longer than branches",
    "tailduplication": "it copies blocks",
    "type-promotion": "it adds extensions",
    # Those of one target.
    "aarch64-ccmp": "it computes both sides of a condition",
    "aarch64-condopt": "it changes constants in comparisons",
    "aarch64-ldst-opt": "its pairs set equal sequences apart",
    "arm-ldst-opt": "its multiple loads may need a new base",
    "arm-prera-ldst-opt": "its pairs need more registers",
    "riscv-codegenprepare": "it changes constants to ones that encode worse",
    "riscv-fold-mem-offset": "a larger offset may not be compressed",
    "riscv-make-compressible": "it sets equal sequences apart",
    "riscv-merge-base-offset": "it repeats an address that could be shared",
    "x86-cf-opt": "its pushes need the stack adjusted afterwards",
    "x86-cmov-conversion": "it turns moves into branches for speed",
    "x86-fixup-bw-insts": "it widens instructions for speed",
    "x86-fixup-leas": "it splits instructions for speed",
    "x86-optimize-leas": "a shared address needs a register",
}

# Pipelines of default passes that may run once more, just before the code generator.
AGAIN = {
    "correlated-propagation": "correlated-propagation",
    "dse": "dse",
    "early-cse": "early-cse<memssa>",
    "gvn": "gvn",
    "indvars": "loop(indvars)",
    "instcombine": "instcombine<no-verify-fixpoint>",
    "jump-threading": "jump-threading",
    "licm": "loop-mssa(licm)",
    "loop-rotate": "loop(loop-rotate<header-duplication>)",
    "mldst-motion": "mldst-motion<split-footer-bb>",
    "reassociate": "reassociate",
    "simplifycfg": "simplifycfg<no-keep-loops>",
    "simplifycfg-common": "simplifycfg<no-keep-loops;hoist-common-insts;sink-common-insts>",
    "simplifycfg-switch": "simplifycfg<no-keep-loops;forward-switch-cond;switch-to-lookup>",
}

# Options that may be set for one function. By setting: the IR pass that reads it, and its effect.
IR_OPTIONS = {
    "enable-pre=false": ("gvn", "copies no value into a predecessor"),
    "enable-load-pre=false": ("gvn", "copies no load into a predecessor"),
    "phi-node-folding-threshold=0": ("simplifycfg", "keeps branches in place of selects"),
    "two-entry-phi-node-folding-threshold=0": ("simplifycfg", "the same, for diamonds"),
    "speculate-one-expensive-inst=false": ("simplifycfg", "the same, for costly instructions"),
    "bonus-inst-threshold=0": ("simplifycfg", "joins no conditions by copying"),
    "simplifycfg-branch-fold-threshold=0": ("simplifycfg", "joins no conditions"),
    "sink-common-insts=false": ("simplifycfg", "adds no phis to share instructions"),
    "hoist-common-insts=false": ("simplifycfg", "moves nothing above a branch"),
    "switch-to-lookup=false": ("simplifycfg", "makes no tables"),
    "instcombine-code-sinking=false": ("instcombine", "moves nothing to its user's block"),
    "instcombine-negator-enabled=false": ("instcombine", "keeps subtractions"),
    "disable-licm-promotion=true": ("licm", "keeps memory out of registers across a loop"),
    "replexitval=never": ("indvars", "computes no loop's last values"),
    "disable-lftr=true": ("indvars", "keeps a loop's test"),
    "indvars-widen-indvars=false": ("indvars", "keeps counters narrow"),
    "jump-threading-threshold=0": ("jump-threading", "copies no instruction"),
}

# The same for the code generator.
MACHINE_OPTIONS = {
    "apply-ext-tsp-for-size=true": "lays blocks out for the fewest jumps",
    "combiner-store-merging=false": "makes no wide constants from narrow stores",
    "disable-cgp-branch-opts=true": "keeps empty blocks",
    "disable-complex-addr-modes=true": "adds no phis for addresses",
    "disable-phi-elim-edge-splitting=true": "adds no blocks for copies",
    "disable-preheader-prot=true": "removes the empty blocks before loops",
    "disable-shifter-op=true": "on Arm, prefers two short instructions to a long one",
    "enable-misched=true": "schedules for few registers, as other processors of the target do",
    "enable-tail-merge=false": "merges no tails",
    "greedy-regclass-priority-trumps-globalness=true": "assigns registers in another order",
    "greedy-reverse-local-assignment=true": "assigns registers in another order",
    "join-globalcopies=false": "coalesces copies in another order",
    "join-globalcopies=true": "coalesces copies in another order",
    "join-splitedges=true": "coalesces copies in another order",
    "lsr-drop-solution=true": "keeps a loop's own counters unless new ones cost less",
    "lsr-insns-cost=false": "chooses a loop's counters for few registers",
    "lsr-preferred-addressing-mode=postindexed": "chooses counters that loads can step",
    "optsize-jump-table-density=15": "makes sparser jump tables",
    "optsize-jump-table-density=101": "makes no jump tables",
    "phi-elim-split-all-critical-edges=true": "puts copies on the edges that need them",
    "machine-sink-split=false": "splits no edge to sink an instruction",
    "pre-RA-sched=list-burr": "orders instructions for few registers",
    "pre-RA-sched=list-hybrid": "orders instructions for few registers and for latency",
    "pre-RA-sched=source": "keeps the order of the source",
    "split-spill-mode=size": "splits live ranges for the fewest copies",
    "tail-dup-placement=false": "copies no block during layout",
    "tail-merge-size=1": "merges shorter tails",
    "tail-merge-size=2": "merges shorter tails",
    "twoaddr-reschedule=false": "moves no instruction to spare a copy",
}

# Options for a whole build. LLVM itself applies each only to functions that are optimised for size.
BUILD_OPTIONS = {
    "apply-ext-tsp-for-size=true": "lays blocks out for the fewest jumps",
    "machine-outliner-reruns=1": "outlines from what was outlined",
    "outliner-benefit-threshold=3": "outlines nothing that alignment would eat",
    "outliner-benefit-threshold=9": "outlines nothing that an unwind entry would eat",
}

"""Every annotation that verbs and passes leave for each other. None changes what the loops mean.

A pass that honours an annotation consumes it, and lowering refuses one that no pass consumes.
"""

PREFIX = "tirk."

# Set by verbs, on the loops over output tiles.
RASTER = "tirk.raster"  # how many values of this loop one band takes
ORDER = "tirk.order"  # a user's map from a tile's number to its row and column
PERSIST = "tirk.persist"  # how many persistent CTAs an SM gets
CLUSTER = "tirk.cluster"  # how many neighbours along this loop share their loads
OVERLAP = "tirk.overlap"  # the launch may begin before the one before it has ended
LATE_RELEASE = "tirk.late_release"  # the next may begin only after the producer's last load
EVICT_FIRST = "tirk.evict_first"  # L2 should not keep the tiles that only one cluster loads
GROUPS = "tirk.groups"  # each entry of the batch takes only the tiles or steps of its own run
SHARE = "tirk.share"  # how many tiles one CTA works on side by side
RESIDENT = "tirk.blocks_per_sm"  # how many CTAs an SM's registers must hold

# Set by verbs, on a mainloop.
STEP = "tirk.step"  # this loop is a mainloop
STAGES = "tirk.stages"  # how many copies of its staged tiles there are
IN_FLIGHT = "tirk.in_flight"  # how many steps' wgmmas may still run when the next step starts
SPECIALIZE = "tirk.specialize"  # its copies get a producer warp
PING_PONG = "tirk.ping_pong"  # a second set of consumers takes every other tile
STAGGER = "tirk.stagger"  # its consumers take their last steps one after another
ACCUMULATORS = "tirk.accumulators"  # how many stages its accumulator has in tensor memory
PAIR = "tirk.pair"  # the two CTAs of a cluster issue its Mmas as one
SPLIT = "tirk.split"  # how many CTAs share its steps, and leave their sums to a second launch
CLUSTER_SPLIT = "tirk.cluster_split"  # how many CTAs of a cluster share its steps
STREAM = "tirk.stream_k"  # persistent CTAs share its steps where a wave would be part empty
LOAD_AHEAD = "tirk.load_ahead"  # a step's last mmas run while the next step's fragments load
AS_INTEGERS = "tirk.as_integers"  # float32 terms are compared by their bits, where signs allow

# Set by verbs, on a helper's loop over threads, whose guards all bound rising indices from above.
INTERIOR = "tirk.interior"

# Set by verbs, on the outer loop of a tile copy. The last two move to the tile's allocation.
COPY = "tirk.copy"  # the engine: one of ENGINES, or LDMATRIX
SWIZZLE = "tirk.swizzle"
SKEW = "tirk.skew"  # how many rows of the tile each thread reads

# Set by verbs, on the outer loop of a staged tile that its readers are to compute for themselves.
COMPUTED = "tirk.computed"  # the value says whether its outermost choice is only the padding

# Set by verbs, on the outer loop of the epilogue.
STORE = "tirk.store"  # one of STORES, or AUTO
DEFER = "tirk.defer"
BY_WARPGROUP = "tirk.by_warpgroup"  # a transposed tile is staged 64 rows at a time

# Set by verbs, on the outer loop of a worker's search for the first k that gave each result.
SEARCH = "tirk.search"

# On a loop that the CUDA compiler must not unroll. TVM's printer knows this one.
ROLLED = "disable_unroll"

# On the function: its fp8 sums may stay in the tensor cores, which keep only 13 fraction bits.
FAST_SUMS = "tirk.fast_sums"

# On the function, by `as_matmul`: see ir/views.py and ir/epilogues.py.
VIEWS, REDUCTIONS, NEIGHBOURS = "tirk.views", "tirk.reductions", "tirk.neighbours"

# On the function: its sums leave the tensor cores, which truncate, after each step at the latest.
PROMOTED_SUMS = "tirk.promoted_sums"

# On the root block: the parameters that no wide access may touch.
UNALIGNED = "tirk.unaligned"

# Set by passes, on loops.
GRID, WORKER = "tirk.grid", "tirk.worker"  # it was bound to CTAs, or to threads
OP = "tirk.op"  # this loop nest is a "copy", a "map" or a "reduce"
FETCHES = "tirk.fetches"  # a Map in a mainloop, whose loads are issued before the step's Mmas
FIRST_ROW = "tirk.first_row"  # a copy gives zeros for the rows before this one
READ_ONCE = "tirk.read_once"  # the condition under which no other cluster loads this copy's tile
MOST_ROWS = "tirk.most_rows"  # on the loop over a group's tiles: how many rows there are in all
RANK = "tirk.rank"  # the loop over a cluster's CTAs
TILES = "tirk.tiles"  # a persistent CTA's loop over its tiles
PIPELINE = "tirk.pipeline"  # a mainloop whose tiles have their stages; the value is its number
PIECES = "tirk.pieces"  # the loop that stores a finished tile, a piece in each iteration
ACROSS = "tirk.across"  # a Reduce takes in a worker's whole tile, by the fold so named
COPIERS = "tirk.copiers"  # how many producer threads share this mainloop's copies
MAY_BE_EMPTY = "tirk.may_be_empty"  # a mainloop that may run no step
QUICK = "tirk.quick"  # a step's work, in the fast-path operations of the semiring so named

# Set by passes, on the loop over a CTA's threads.
THREAD = "tirk.thread"
WORKER_THREADS = "tirk.worker_threads"  # how many threads one worker has
WARPS_APART = "tirk.warps_apart"  # only some of a warpgroup's warps may run the epilogue
CLUSTER_SHAPE = "tirk.cluster_shape"
SHARED_MAP = "tirk.shared_map"  # the fields of a SharedRegion, for each buffer in shared memory

# Set by passes, on allocations.
FRAGMENTS = "tirk.fragments"  # which instruction's operand gives a register tile its layout
LIFETIME = "tirk.lifetime"  # a shared tile is live only during the pipeline with this number
STAGED = "tirk.staged"  # a shared tile has a pipeline's stages as its first axis
LAID_OUT = "tirk.laid_out"  # a flat tile's first extent, and its shape and layout in words
AWAITED = "tirk.awaited"  # what has happened when a wait on these mbarriers ends, in words
TRANSIENT = "tirk.transient"  # an array takes over the accumulators' registers as it is filled

# Set by passes, as sections: AttrStmts around statements.
LAUNCH = "tirk.launch"
WORK = "tirk.work"  # all that follows the prologue
PRODUCER = "tirk.producer"  # what fills a stage; the value is the pipeline's number
ISSUE = "tirk.issue"  # the tcgen05 Mmas of one step
EVERY_ROLE = "tirk.every_role"  # what producers must do too, such as finding the next tile
SKIPPED_TILE = "tirk.skipped_tile"  # what ping-pong consumers do for a tile that isn't theirs
SIGNAL = "tirk.signal"  # a TMA copy; the value is the mbarrier that it completes
MULTICAST = "tirk.multicast"  # a TMA copy; the value is the mask of the CTAs that receive it

THREADS, CP_ASYNC, TMA, LDMATRIX = "threads", "cp.async", "tma", "ldmatrix"
TCGEN05_LD = "tcgen05.ld"
ENGINES = (THREADS, CP_ASYNC, TMA)
STORES = (THREADS, TMA)
WORKSPACE, IN_CLUSTER = SPLIT_WAYS = "workspace", "cluster"
AUTO = "auto"

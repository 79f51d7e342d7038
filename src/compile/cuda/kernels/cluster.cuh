// Clusters of blocks, on sm_90 and later.
INLINE void sync_cluster() {
    asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
}

// The same shared memory in another block of the cluster.
template <class T> INLINE T *in_block(T *ours, u32 block) {
    T *theirs;
    asm("mapa.u64 %0, %1, %2;" : "=l"(theirs) : "l"(ours), "r"(block));
    return theirs;
}

use std::cmp::Reverse;

use berth_quota::forecast::Binder;

use crate::site::{GPUS_ON_A_NODE, NODES, Size};

/// A model of kube-scheduler with its default scoring, for pods whose CPU and memory are in proportion to their GPUs.
///
/// It tries the unbound pods one by one, oldest first, and gives each the node with the most free GPUs if it fits
/// there. A pod that does not fit holds up no other. The bound pods of a partly bound gang keep their GPUs, which do
/// not count as busy until the last is bound. Nothing times out, so a job keeps its quota however long that takes.
pub(crate) struct Spreading<'a> {
    sizes: &'a [Size],
    free: Vec<u32>,
    /// The nodes of each job's bound pods.
    bound: Vec<Vec<usize>>,
    /// The admitted jobs that have an unbound pod.
    pending: Vec<usize>,
}

impl<'a> Spreading<'a> {
    pub(crate) fn new(sizes: &'a [Size]) -> Self {
        let (free, bound) = (vec![GPUS_ON_A_NODE; NODES as usize], vec![Vec::new(); sizes.len()]);
        Self { sizes, free, bound, pending: Vec::new() }
    }
}

impl Binder for Spreading<'_> {
    fn admitted(&mut self, job: usize) {
        self.pending.push(job);
    }

    fn stopped(&mut self, job: usize) {
        self.pending.retain(|pending| *pending != job);
        for node in self.bound[job].drain(..) {
            self.free[node] += self.sizes[job].gpus_per_pod;
        }
    }

    fn bind(&mut self) -> Vec<usize> {
        let bind = |job: &mut usize| {
            let (size, bound) = (self.sizes[*job], &mut self.bound[*job]);
            while bound.len() < size.pods {
                let (node, free) = self.free.iter_mut().enumerate().min_by_key(|(_, free)| Reverse(**free)).unwrap();
                if *free < size.gpus_per_pod {
                    return false;
                }
                *free -= size.gpus_per_pod;
                bound.push(node);
            }
            true
        };
        self.pending.extract_if(.., bind).collect()
    }
}

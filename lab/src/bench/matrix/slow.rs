//! Finds the slow links of a matrix, and the node that they have in common.

use std::collections::{BTreeMap, BTreeSet};

use tensorferry_protocol::readable::bytes_per_second as shown;
use tensorferry_workload::{
    bench::{MatrixLink, SlowLinks, fast_rate},
    median,
};

/// A link is slow below this share of the fast ones' speed.
const SLOW_SHARE: f64 = 0.5;
/// Below this share, no neighbour or noise is likely to be the cause.
const CERTAIN_SHARE: f64 = 0.1;
/// Of a node's links in one direction, this share must be slow for the node to be named.
const NODE_SHARE: f64 = 0.75;

/// Links that should be alike: none within a host is compared with one between hosts.
struct Group<'a> {
    links: Vec<&'a MatrixLink>,
    fast: f64,
    fast_tcp: Option<f64>,
}

/// The pairs that look slow, but not beyond doubt.
pub fn doubtful(links: &[MatrixLink]) -> BTreeSet<(String, String)> {
    let doubtful = groups(links).flat_map(|Group { links, fast, .. }| {
        links.into_iter().filter(move |link| {
            (CERTAIN_SHARE..SLOW_SHARE).contains(&(link.bytes_per_second / fast))
        })
    });
    doubtful.map(|link| (link.from.clone(), link.to.clone())).collect()
}

pub fn find(links: &[MatrixLink]) -> Vec<SlowLinks> {
    groups(links).flat_map(|group| group.slow()).collect()
}

fn groups(links: &[MatrixLink]) -> impl Iterator<Item = Group<'_>> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for link in links {
        groups.entry((&link.asked_transport, link.same_host)).or_default().push(link);
    }
    groups.into_values().map(|links| Group {
        fast: fast_rate(links.iter().map(|link| link.bytes_per_second))
            .expect("a group has a link"),
        fast_tcp: fast_rate(links.iter().filter_map(|link| link.tcp_bytes_per_second)),
        links,
    })
}

/// One end of a link: whether it sends, and its node.
type End<'a> = (bool, &'a str);

fn ends(link: &MatrixLink) -> [End<'_>; 2] {
    [(true, &link.from), (false, &link.to)]
}

impl Group<'_> {
    fn is_slow(&self, link: &MatrixLink) -> bool {
        link.bytes_per_second < self.fast * SLOW_SHARE
    }

    /// Names first the node that explains most of the slow links, and last the links that are left.
    fn slow(&self) -> Vec<SlowLinks> {
        let mut left = Vec::from_iter(self.links.iter().copied().filter(|link| self.is_slow(link)));
        let (all, slow) = (count_ends(&self.links), count_ends(&left));
        let mut found = Vec::new();
        loop {
            let suspects = count_ends(&left).into_iter().filter(|(end, unexplained)| {
                *unexplained > 1 && slow[end] as f64 >= NODE_SHARE * all[end] as f64
            });
            let Some((end @ (sends, node), _)) = suspects.max_by_key(|&(_, count)| count) else {
                break;
            };
            let its = Vec::from_iter(left.extract_if(.., |link| ends(link).contains(&end)));
            let (way, figures) = (if sends { "sends" } else { "receives" }, self.explain(&its));
            found.push(SlowLinks {
                from: sends.then(|| node.into()),
                to: (!sends).then(|| node.into()),
                message: format!(
                    "slow host: on {} of its {} links, node {node} {way} at {figures}",
                    slow[&end], all[&end]
                ),
            });
        }
        left.sort_by(|a, b| a.bytes_per_second.total_cmp(&b.bytes_per_second));
        found.extend(left.into_iter().map(|link| SlowLinks {
            from: Some(link.from.clone()),
            to: Some(link.to.clone()),
            message: format!(
                "slow link: {} to {} runs at {}",
                link.from,
                link.to,
                self.explain(&[link])
            ),
        }));
        found
    }

    /// Gives the speed of `links`, and tells the network from the product.
    fn explain(&self, links: &[&MatrixLink]) -> String {
        let rate = median(links.iter().map(|link| link.bytes_per_second)).expect("there is a link");
        let tcp = median(links.iter().filter_map(|link| link.tcp_bytes_per_second));
        let cause = match tcp.zip(self.fast_tcp) {
            Some((tcp, fast)) if tcp < fast * SLOW_SHARE => {
                format!(
                    "Plain TCP is slow there too ({}), so look at the network or the host",
                    shown(tcp)
                )
            }
            Some((tcp, _)) => format!(
                "Plain TCP is not slow there ({}), so look at the transport and at the nodes' load",
                shown(tcp)
            ),
            None => "Plain TCP was not measured there".into(),
        };
        let (rate, fast, transport) = (shown(rate), shown(self.fast), &links[0].transport);
        format!("{rate} on {transport}, where others reach {fast}. {cause}")
    }
}

fn count_ends<'a>(links: &[&'a MatrixLink]) -> BTreeMap<End<'a>, usize> {
    let mut counts = BTreeMap::new();
    links.iter().flat_map(|link| ends(link)).for_each(|end| *counts.entry(end).or_default() += 1);
    counts
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Between the nodes `0` to `nodes - 1`. Plain TCP is as fast as the product, but for `1` to `0`.
    fn matrix(nodes: u32, rate: fn(u32, u32) -> f64) -> Vec<MatrixLink> {
        let pairs = (0..nodes).flat_map(|from| (0..nodes).map(move |to| (from, to)));
        let link = |(from, to): (u32, u32)| MatrixLink {
            from: from.to_string(),
            to: to.to_string(),
            transport: "zmq".into(),
            asked_transport: None,
            same_host: false,
            bytes_per_second: rate(from, to),
            tcp_bytes_per_second: Some(if (from, to) == (1, 0) { 100.0 } else { rate(from, to) }),
            round_trip_seconds: None,
        };
        pairs.filter(|(from, to)| from != to).map(link).collect()
    }

    fn named(nodes: u32, rate: fn(u32, u32) -> f64) -> String {
        let name = |end: Option<String>| end.unwrap_or("*".into());
        let found = find(&matrix(nodes, rate)).into_iter();
        Vec::from_iter(found.map(|it| format!("{}>{}", name(it.from), name(it.to)))).join(" ")
    }

    #[test]
    fn slow_links_are_put_down_to_their_node_where_they_have_one() {
        assert_eq!(named(8, |from, to| 60.0 + f64::from(from * 3 + to * 2)), "");
        assert_eq!(named(2, |from, _| if from == 0 { 1.0 } else { 100.0 }), "0>1");
        assert_eq!(named(3, |from, _| if from == 2 { 1.0 } else { 100.0 }), "2>*");
        assert_eq!(named(3, |from, to| if from == 2 || to == 2 { 1.0 } else { 100.0 }), "2>* *>2");
        assert_eq!(named(3, |from, _| if from > 0 { 1.0 } else { 100.0 }), "2>* 1>*");
        assert_eq!(
            named(64, |from, to| if to == 7 || (from, to) == (3, 4) { 1.0 } else { 100.0 }),
            "*>7 3>4"
        );
    }

    #[test]
    fn the_network_is_told_from_the_product_and_only_a_mild_case_is_in_doubt() {
        let links = matrix(4, |from, to| match (from, to) {
            (1, 0) => 40.0,
            (2, 3) => 1.0,
            _ => 100.0,
        });
        let [network, product] = &find(&links)[..] else { panic!("two links are slow") };
        assert!(
            product.message.contains("TCP is not slow") && network.message.contains("the network")
        );
        assert_eq!(doubtful(&links), [("1".into(), "0".into())].into());
    }
}

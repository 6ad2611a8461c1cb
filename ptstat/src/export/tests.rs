use super::*;
use crate::analysis::profile::{CallTree, Function, Node, Profile, Thread, TimeUnit};

/// Each thread is a list of nodes: parent, function and instructions, each of which takes 2 ns.
fn profile(names: &[&str], threads: &[&[(Option<usize>, usize, u64)]]) -> Profile {
    let function = |(index, name): (usize, &&str)| Function {
        name: (*name).into(),
        file: index.to_string(),
        ..Function::default()
    };
    let node = |&(parent, function, instructions): &(_, _, u64)| Node {
        parent,
        function,
        instructions,
        time: instructions.saturating_mul(2),
        untraced: 0,
        calls: 1,
    };
    let trees = (7..).zip(threads).map(|(tid, nodes)| CallTree {
        thread: Thread { pid: Some(7), tid: Some(tid), name: "app".into() },
        nodes: nodes.iter().map(node).collect(),
    });
    let functions = names.iter().enumerate().map(function).collect();
    Profile { functions, trees: trees.collect(), time_unit: Some(TimeUnit::Nanoseconds) }
}

fn folded(profile: &Profile, measure: Measure, by_thread: bool) -> String {
    let mut text = Vec::new();
    folded::write(&MergedTree::new(profile, measure, by_thread), &mut text).unwrap();
    String::from_utf8(text).unwrap()
}

/// The SVG and the number of frames left out.
fn picture(profile: &Profile) -> (String, usize) {
    let tree = MergedTree::new(profile, Measure::Instructions, false);
    let mut text = Vec::new();
    let left_out = flame_graph::write(&tree, "<title>", &mut text).unwrap();
    (String::from_utf8(text).unwrap(), left_out)
}

fn two_threads() -> Profile {
    let first = [(None, 0, 0), (Some(0), 1, 5), (Some(0), 2, 3), (Some(1), 2, 0)];
    profile(&["main", "write", "read", "read"], &[&first, &[(None, 0, 1), (Some(0), 3, 4)]])
}

#[test]
fn stacks_with_the_same_names_are_added_up_and_sorted() {
    let profile = two_threads();
    assert_eq!(
        folded(&profile, Measure::Instructions, false),
        "main 1\nmain;read 7\nmain;write 5\n"
    );
    assert_eq!(
        folded(&profile, Measure::Time, true),
        "app-7/7;main;read 6\napp-7/7;main;write 10\napp-7/8;main 2\napp-7/8;main;read 8\n"
    );
}

#[test]
fn namesakes_are_kept_apart_if_they_share_a_file_or_a_caller() {
    let nodes = [(None, 0, 1), (Some(0), 1, 2), (Some(0), 2, 3), (None, 3, 4), (Some(3), 4, 5)];
    let mut profile = profile(&["main", "init", "init", "main", "init"], &[&nodes]);
    let files = ["/bin/a", "/lib/x.so", "/lib/y.so", "/bin/b", "/lib/x.so"];
    for ((function, file), address) in profile.functions.iter_mut().zip(files).zip(1..) {
        function.file = file.into();
        function.address = Some(address);
    }
    assert_eq!(
        folded(&profile, Measure::Instructions, false),
        "main 5\nmain;init [0x2] 2\nmain;init [0x5] 5\nmain;init [y.so] 3\n"
    );
}

#[test]
fn callees_stand_side_by_side_on_their_caller() {
    let (svg, _) = picture(&two_threads());
    let frames = svg.split("data-at=\"").skip(1).map(|rest| rest.split('&').next().unwrap());
    assert_eq!(
        frames.map(|frame| frame.replace("\"><title>", " ")).collect::<Vec<_>>(),
        ["0 0 13 all", "1 0 13 main", "2 0 7 read", "2 7 5 write"]
    );
}

#[test]
fn names_stay_text() {
    let profile = profile(&["</title><script>a&b;]]>\n\0\u{ffff}"], &[&[(None, 0, 1)]]);
    let line = "</title><script>a&b,]]>\\n\\u{0}\u{fffd} 1\n";
    assert_eq!(folded(&profile, Measure::Instructions, false), line);
    let (svg, _) = picture(&profile);
    assert!(svg.contains(">&lt;/title&gt;&lt;script&gt;a&amp;b;]]&gt;\\n\\u{0}\u{fffd}</text>"));
    assert!(svg.contains(">&lt;title&gt;</text>"));
    assert_eq!((svg.matches("<script>").count(), svg.matches("]]>").count()), (1, 1));
}

#[test]
fn a_crowded_picture_keeps_its_widest_frames() {
    let depth = flame_graph::MOST_FRAMES + 5;
    let nodes: Vec<_> = (0..depth).map(|index| (index.checked_sub(1), 0, 1)).collect();
    let (svg, left_out) = picture(&profile(&["again"], &[&nodes]));
    assert_eq!((svg.matches("<title>again").count(), left_out), (flame_graph::MOST_FRAMES, 5));
    assert!(svg.contains(" 0 6\"") && !svg.contains(" 0 5\""));
}

#[test]
fn empty_and_enormous_profiles_are_drawn() {
    let enormous = [(None, 0, u64::MAX), (Some(0), 1, u64::MAX), (None, 1, u64::MAX)];
    for profile in [Profile::default(), profile(&["a", "b"], &[&enormous, &enormous])] {
        let (svg, _) = picture(&profile);
        assert!(svg.ends_with("</svg>\n") && !svg.contains("NaN"));
    }
}

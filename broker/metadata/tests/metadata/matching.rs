use tidegate_metadata::{Acl, AclOperation, Acls, PatternType, Permission, ResourceType, Target};

#[test]
fn a_pattern_covers_the_topics_that_its_glob_matches() {
    let cases = [
        ("orders.*", "orders.eu", true),
        ("orders.*", "orders.", true),
        ("orders.*", "orders-eu", false),
        ("*.eu", "a.eu.b.eu", true),
        ("*.eu", "a.eu.b", false),
        ("a?c", "abc", true),
        ("a?c", "ac", false),
        ("*", "__consumer_offsets", false),
    ];
    for (glob, topic, expected) in cases {
        assert_eq!(Target::Pattern(glob.into()).covers(topic), expected, "{glob} on {topic}");
    }
}

#[test]
fn the_search_for_acls_finds_what_a_scan_finds() {
    let names = ["*", "a", "ab", "abc", "b", "é", "éa"];
    let mut all = Vec::new();
    for resource_type in [ResourceType::Topic, ResourceType::Group] {
        for (pattern, resource) in
            PatternType::ALL.iter().flat_map(|&pattern| names.map(|name| (pattern, name.into())))
        {
            let (principal, host) = ("User:a".into(), "*".into());
            all.push(Acl {
                resource_type,
                pattern,
                resource,
                principal,
                host,
                operation: AclOperation::Read,
                permission: Permission::Allow,
            });
        }
    }
    let acls = Acls(all.iter().cloned().collect());
    for name in ["a", "ab", "abd", "c", "éab", ""] {
        let mut found: Vec<_> = acls.covering(ResourceType::Topic, name).collect();
        found.sort();
        let scanned = acls
            .0
            .iter()
            .filter(|acl| acl.resource_type == ResourceType::Topic && acl.covers_resource(name));
        assert_eq!(found, scanned.collect::<Vec<_>>(), "{name}");
    }
}

#[test]
fn an_acl_binds_its_address_however_that_is_spelled() {
    let cases = [
        ("::1", "::1", true),
        ("0:0:0:0:0:0:0:1", "::1", true),
        ("2001:DB8::A", "2001:db8::a", true),
        ("::ffff:10.0.0.1", "10.0.0.1", true),
        ("*", "::1", true),
        ("0:0:0:0:0:0:0:1", "::2", false),
        ("::1", "127.0.0.1", false),
        ("10.0.0.1", "10.0.0.2", false),
    ];
    for (spelled, client, expected) in cases {
        let acl = Acl {
            resource_type: ResourceType::Topic,
            pattern: PatternType::Literal,
            resource: "t".into(),
            principal: "User:a".into(),
            host: spelled.into(),
            operation: AclOperation::Read,
            permission: Permission::Deny,
        };
        let applies = acl.applies_to("User:a", client, AclOperation::Read);
        assert_eq!(applies, expected, "{spelled} for {client}");
    }
}

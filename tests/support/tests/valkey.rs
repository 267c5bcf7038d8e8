use quotaline_testing::Valkey;

#[test]
fn a_killed_server_refuses_connections_and_comes_back_empty_on_its_port() {
    let mut valkey = Valkey::start();
    valkey.run::<()>(&["SET", "key", "1"]);
    assert_eq!(valkey.run::<u64>(&["DBSIZE"]), 1);

    valkey.kill();
    assert!(!valkey.port().is_listening());

    valkey.restart();
    assert_eq!(valkey.run::<u64>(&["DBSIZE"]), 0);
    assert_eq!(valkey.info("tcp_port"), u64::from(valkey.port().number()));
}

import socket

from attendant.service.serve import network


def test_free_ports_are_not_of_those_that_the_system_hands_out():
    with socket.create_server(("127.0.0.1", 0)) as handed_out:
        assert handed_out.getsockname()[1] not in network.UNCLAIMED_PORTS
    assert set(network.free_ports(20)) <= set(network.UNCLAIMED_PORTS)


def test_a_port_in_use_is_not_offered(monkeypatch):
    taken, free = network.free_ports(2)
    monkeypatch.setattr(network, "UNCLAIMED_PORTS", [taken, free])
    with socket.create_server(("127.0.0.1", taken)):
        assert network.free_ports(2) == [free]

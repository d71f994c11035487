"""Where the private fakeredis must behave as a real server does."""

import os
import socket

import pytest
import redis

from tests.support.servers import on_both_servers


@on_both_servers
def test_large_values_and_a_script_s_error_arrive_whole(server):
    value = os.urandom(8 << 20)
    server.redis.set("weights", value)
    with pytest.raises(redis.ResponseError, match="nil"):
        server.redis.eval("return #ARGV[1]", 0)
    assert server.redis.get("weights") == value


@on_both_servers
def test_reading_a_stream_that_is_gone_says_nogroup(server):
    with pytest.raises(redis.ResponseError, match="NOGROUP"):
        server.redis.xreadgroup("group", "reader", {"gone": ">"}, count=1)


@on_both_servers
def test_a_client_that_hung_up_swallows_nothing(server):
    with socket.create_connection(("127.0.0.1", server.port)) as gone:
        gone.sendall(b"*1\r\n$4\r\nPING\r\n*3\r\n$5\r\nBLPOP\r\n$5\r\nreply\r\n$2\r\n30\r\n")
        assert gone.recv(7) == b"+PONG\r\n"
    server.redis.ping()
    server.redis.rpush("reply", "mine")
    assert server.redis.blpop("other", 0.1) is None
    assert server.redis.lpop("reply") == b"mine"

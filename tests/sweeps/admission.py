"""Which clients get an answer on the ports of a cluster that a test has started."""

import asyncio
import ssl

from distributed import Security
from distributed.core import rpc

from bench.sweeps.cluster.private import credentials_in


def trusting(security):
    """Connection arguments that accept any server, so that a refusal can only be the server's."""
    context = security.get_connection_args("client")["ssl_context"] or ssl.create_default_context()
    context.check_hostname = False
    context.verify_mode = ssl.CERT_NONE
    return {"ssl_context": context}


async def answers(address, arguments):
    try:
        async with rpc(address, connection_args=arguments, timeout=0.5) as server:
            return "type" in await server.identity()
    except OSError:
        return False


def who_is_admitted(processes, private):
    """For each address on which these processes listen, the kinds of client that it answers."""
    strangers = {
        "no TLS": ("tcp", {}),
        "no certificate": ("tls", trusting(Security())),
        "another run's key": ("tls", trusting(Security.temporary())),
    }
    listening = [c.laddr for process in processes for c in process.net_connections() if c.status == "LISTEN"]

    async def admitted(address):
        own = credentials_in(private).get_connection_args("client")
        async with rpc(f"tls://{address}", connection_args=own) as server:
            names = ["the run's key"] if "type" in await server.identity() else []
        tries = (answers(f"{protocol}://{address}", arguments) for protocol, arguments in strangers.values())
        return names + [name for name, answer in zip(strangers, await asyncio.gather(*tries), strict=True) if answer]

    return {f"{ip}:{port}": asyncio.run(admitted(f"{ip}:{port}")) for ip, port in listening}

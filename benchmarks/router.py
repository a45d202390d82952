"""python -m benchmarks.router PORT URL...: a least-outstanding router on loopback, in front of real replicas."""

import sys

from aiohttp import ClientSession, TCPConnector, web


async def _application(urls: list[str]) -> web.Application:
    outstanding = dict.fromkeys(urls, 0)
    session = ClientSession(connector=TCPConnector(limit=0))

    async def forward(request: web.Request) -> web.StreamResponse:
        url = min(outstanding, key=outstanding.__getitem__)
        outstanding[url] = outstanding.pop(url) + 1  # to the back, so that ties go in turn
        try:
            body = await request.read()
            headers = {"Content-Type": request.content_type}
            async with session.request(request.method, url + request.path, data=body, headers=headers) as reply:
                response = web.StreamResponse(status=reply.status, headers={"Content-Type": reply.content_type})
                await response.prepare(request)
                async for chunk in reply.content.iter_any():
                    await response.write(chunk)
                return response
        finally:
            outstanding[url] -= 1

    app = web.Application()
    app.router.add_route("*", "/v1/{rest:.*}", forward)
    return app


if __name__ == "__main__":
    web.run_app(_application(sys.argv[2:]), host="127.0.0.1", port=int(sys.argv[1]), access_log=None)

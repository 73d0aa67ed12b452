import { QueryCache, QueryClient, QueryClientProvider, useQuery } from "@tanstack/react-query";
import { useState } from "react";
import { get, hasStatus } from "../api/client";
import { key } from "../api/key";
import type { Session } from "../api/models";
import { SessionContext } from "../api/session";
import { useSignal } from "../lib/signal";
import { LoadError } from "../ui/Loaded";
import { Brand } from "./Brand";
import { Shell } from "./Shell";
import { SignIn } from "./SignIn";

/** Each key gets a cache of its own, so nothing that one caller saw is shown to the next. */
export function App() {
  return <Cache key={useSignal(key)} />;
}

function newClient() {
  const client: QueryClient = new QueryClient({
    // The stream paces every refresh and retry. A server on loopback answers even when the browser says it is offline.
    defaultOptions: {
      queries: { staleTime: 1500, gcTime: 60_000, retry: false, networkMode: "always" },
      mutations: { networkMode: "always" },
    },
    // An open stream outlasts a revoked key by some seconds, so a page's own request may be the first to be refused.
    queryCache: new QueryCache({
      onError: (error, { queryKey }) => {
        if (hasStatus(error, 401) && queryKey[0] !== "session")
          void client.invalidateQueries({ queryKey: ["session"] });
      },
    }),
  });
  return client;
}

function Cache() {
  const [client] = useState(newClient);
  return (
    <QueryClientProvider client={client}>
      <Gate />
    </QueryClientProvider>
  );
}

function Gate() {
  const { data, error, refetch } = useQuery({
    queryKey: ["session"],
    queryFn: () => get<Session>("api/session"),
    staleTime: Infinity,
    refetchOnWindowFocus: false,
  });
  const refusal = hasStatus(error, 401) ? error : null;
  if (data && !refusal) {
    return (
      <SessionContext value={data}>
        <Shell />
      </SessionContext>
    );
  }
  if (!error) return null;
  return (
    <main className="gate stack">
      <Brand />
      <div className="card">
        {refusal ? <SignIn refusal={refusal} /> : <LoadError error={error} onRetry={refetch} />}
      </div>
    </main>
  );
}

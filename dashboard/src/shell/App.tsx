import { QueryClient, QueryClientProvider, useQuery } from "@tanstack/react-query";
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

function Cache() {
  // The stream paces every refresh and retry. A server on loopback answers even when the browser says it is offline.
  const [client] = useState(
    () =>
      new QueryClient({
        defaultOptions: {
          queries: { staleTime: 1500, gcTime: 60_000, retry: false, networkMode: "always" },
          mutations: { networkMode: "always" },
        },
      }),
  );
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

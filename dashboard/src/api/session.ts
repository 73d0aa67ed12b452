import { createContext, use } from "react";
import type { Session } from "./models";

export const SessionContext = createContext<Session | null>(null);

export function useSession(): Session {
  const session = use(SessionContext);
  if (!session) throw new Error("useSession() is for components inside <App>.");
  return session;
}

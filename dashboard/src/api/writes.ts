import { useMutation, type UseMutationOptions, useQueryClient } from "@tanstack/react-query";
import { post } from "./client";
import { useSession } from "./session";

/** Posts a body, and then has everything on the page read again. */
export function useWrite<Body, Answer = null>(path: string, options?: UseMutationOptions<Answer, Error, Body>) {
  const { api } = useSession();
  const client = useQueryClient();
  return useMutation({
    mutationFn: (body: Body) => post<Answer>(api + path, body),
    onSettled: () => void client.invalidateQueries(),
    ...options,
  });
}
